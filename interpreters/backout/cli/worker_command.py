"""`backout worker`."""

from argparse import Namespace
from importlib.util import find_spec

from backout.cli import exit_codes
from backout.cli.targets import load_script
from backout_core.errors import UsageError


def worker(options: Namespace) -> int:
    if find_spec("temporalio") is None:
        raise UsageError("a worker needs the Temporal SDK; install backout with its temporal extra")
    from backout.temporal import serve

    scripts = [load_script(target) for target in options.targets]
    serve(scripts, address=options.temporal, task_queue=options.task_queue, namespace=options.namespace)
    return exit_codes.SUCCESS
