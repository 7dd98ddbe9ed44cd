"""What can go wrong only on Temporal."""

from backout_core.errors import BackoutError


class TemporalError(BackoutError):
    """There is no server or no worker, a value cannot travel, or one of Temporal's limits is in the way."""


class ScriptMismatchError(TemporalError):
    """The worker does not have the script that the run was started with."""


class WorkerLostError(TemporalError):
    """A worker stopped answering in the middle of a call, so how far the call got is unknown."""


class RemoteError(BackoutError):
    """Stands for an exception that could not be rebuilt in this process. Its class has the original's name."""

    type_name: str
    message: str
    traceback: str

    def __str__(self) -> str:
        return self.message


class RemoteTraceback(Exception):
    """Chained to an exception from a worker, so that printing it shows where it was raised."""
