"""Run scripts on Temporal. Needs the `temporal` extra."""

from importlib.util import find_spec

if find_spec("temporalio") is None:
    raise ModuleNotFoundError(
        "backout.temporal needs the Temporal SDK; install backout with its temporal extra", name="temporalio"
    )

from backout.temporal.errors import RemoteError, ScriptMismatchError, TemporalError, WorkerLostError
from backout.temporal.interpreter import TemporalInterpreter
from backout.temporal.worker import create_worker, serve

__all__ = [
    "RemoteError",
    "ScriptMismatchError",
    "TemporalError",
    "TemporalInterpreter",
    "WorkerLostError",
    "create_worker",
    "serve",
]
