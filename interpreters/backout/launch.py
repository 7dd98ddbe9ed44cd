"""Hands a prepared run to its interpreter."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

from attrs import evolve

from backout.engines.blocking import SyncInterpreter
from backout.options import Interpreter, Request
from backout.preparation import Prepared, prepare
from backout_core.errors import UsageError
from backout_core.plan import AnyPlan, Plan
from backout_core.results import RunResult
from backout_core.script import AnyScript, Script

# Prepares a run, and holds what it needs, such as its claim in a journal, until the run is over.
Opening: TypeAlias = AbstractContextManager[Prepared]


def start(script_or_plan: AnyScript | AnyPlan, input: object, request: Request) -> RunResult[Any]:
    return execute(_opened(script_or_plan, input, request), request.interpreter)


async def start_async(script_or_plan: AnyScript | AnyPlan, input: object, request: Request) -> RunResult[Any]:
    blocks = request.journal is not None or _has_cache(script_or_plan)
    return await execute_async(_opened(script_or_plan, input, request), request.interpreter, blocks)


def execute(opening: Opening, interpreter: Interpreter | None) -> RunResult[Any]:
    chosen = SyncInterpreter() if interpreter is None else _checked(interpreter)
    with opening as prepared:
        return chosen.execute(*prepared)


async def execute_async(opening: Opening, interpreter: Interpreter | None, blocks: bool = True) -> RunResult[Any]:
    from backout.engines.aio import AsyncInterpreter
    from backout.engines.offloading import execute_on_thread, opened_off_loop

    chosen = AsyncInterpreter() if interpreter is None else _checked(interpreter)
    async with opened_off_loop(opening, blocks) as prepared:
        if hasattr(chosen, "execute_async"):
            result: RunResult[Any] = await chosen.execute_async(*prepared)
            return result
        return await execute_on_thread(chosen, prepared)


def _has_cache(script_or_plan: AnyScript | AnyPlan) -> bool:
    if isinstance(script_or_plan, Script):
        return any(getattr(declared, "cache", None) for declared in script_or_plan.definition.body.declarations())
    return isinstance(script_or_plan, Plan) and bool(script_or_plan.slots)


def _checked(interpreter: Interpreter) -> Interpreter:
    if isinstance(interpreter, type) or not hasattr(interpreter, "execute"):
        raise UsageError(f"run: {interpreter!r} is no interpreter; pass an instance, such as ThreadedInterpreter()")
    return interpreter


@contextmanager
def _opened(script_or_plan: AnyScript | AnyPlan, input: object, request: Request) -> Iterator[Prepared]:
    prepared = prepare(script_or_plan, input, request)
    if request.journal is None:
        yield prepared
        return
    from backout.journal.recorder import recorder_for

    with recorder_for(request.journal, prepared) as recorder:
        yield prepared._replace(options=evolve(prepared.options, recorder=recorder))
