"""Dealing with awaitables, without loading asyncio for a run that has none."""

import sys
from collections.abc import Awaitable
from types import CoroutineType

from backout_core import checks
from backout_core.effects import functions_of
from backout_core.errors import UsageError
from backout_core.plan import AnyPlan


async def resolved(awaitable: Awaitable[object]) -> object:
    value = await awaitable
    # Only coroutines from here on: a finished result may be awaitable too, as connection pools often are.
    while isinstance(value, CoroutineType):
        value = await value
    return value


def discard(awaitable: Awaitable[object]) -> None:
    if isinstance(awaitable, CoroutineType):
        awaitable.close()
    elif hasattr(awaitable, "cancel"):
        awaitable.cancel()


def in_running_loop() -> bool:
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and asyncio._get_running_loop() is not None


def needs_run_async(role: str, address: str) -> UsageError:
    return UsageError(
        f'the {role} of "{address}" is async, but run() was called inside a running event loop; '
        "use await run_async(...) instead"
    )


def refuse_async_callables(plan: AnyPlan) -> None:
    for subject, role, function in functions_of(plan.program):
        if checks.is_async(function):
            raise needs_run_async(role, subject.address)
