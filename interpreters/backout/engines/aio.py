"""The interpreter for asyncio."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any

from attrs import field, frozen

from backout.awaiting import in_running_loop
from backout.engines.blocking import at_least_one
from backout.engines.dispatcher import SIGNAL_LATENCY, Dispatcher
from backout.engines.flights import Flight
from backout.engines.loops import close_loop
from backout.engines.offloading import off_loop
from backout.options import RunOptions
from backout_core import checks
from backout_core.effects import Call, Effect
from backout_core.errors import UsageError
from backout_core.outcomes import Outcome
from backout_core.plan import AnyPlan
from backout_core.results import RunResult

# How long one task may go from step to step before it gives the loop a turn.
_TIME_SLICE = 0.002


@frozen
class AsyncInterpreter:
    """Awaits async callables on the caller's loop, and calls plain ones on daemon threads.

    `max_concurrency` limits how many steps of a run's parallel phase go side by side.
    """

    max_concurrency: int | None = field(default=None, validator=at_least_one)

    def execute(self, plan: AnyPlan, input: Any, options: RunOptions) -> RunResult[Any]:
        if in_running_loop():
            raise UsageError("run() cannot use AsyncInterpreter inside a running event loop; use await run_async(...)")
        driver, loop = _OnLoop(plan, input, options, self.max_concurrency or float("inf")), asyncio.new_event_loop()
        driver.longest_wait = SIGNAL_LATENCY
        task = loop.create_task(driver.run())
        try:
            while not task.done():
                try:
                    loop.run_until_complete(task)
                except BaseException as error:
                    if not task.done():
                        driver.interrupted(error)
            return task.result()
        finally:
            close_loop(loop, options.grace, driver.tasks)

    async def execute_async(self, plan: AnyPlan, input: Any, options: RunOptions) -> RunResult[Any]:
        return await _OnLoop(plan, input, options, self.max_concurrency or float("inf")).run()


class _OnLoop(Dispatcher):
    """Runs in the caller's task and the callables in others, so cancelling the caller cannot reach a rollback."""

    async def run(self) -> RunResult[Any]:
        self.loop = asyncio.get_running_loop()
        with self.execution as execution:
            await self._tell(execution.start)
            try:
                while not execution.finished:
                    try:
                        await self._drive()
                    except GeneratorExit:
                        raise
                    except BaseException as error:
                        self.survive(error)
            finally:
                remaining = self.wind_down()
            while (seconds := remaining()) is not None:
                await self._sleep_shielded(seconds)
            return execution.result()

    def interrupted(self, error: BaseException) -> None:
        """Something was raised into the loop, or into a task between two calls."""
        if hasattr(self.execution, "state") and not self.execution.journaled:
            self.survive(error)
        else:  # The machine has not started, or another thread may be feeding it.
            self.execution.hand_back(error)

    def launch(self, flight: Flight) -> None:
        if _is_native(flight.context._call):
            self.spawn(flight)
        else:
            super().launch(flight)

    async def fly(self, flight: Flight) -> None:
        try:
            await self._fly_on(flight)
        except GeneratorExit:
            raise
        except BaseException as error:
            self.interrupted(error)
            raise asyncio.CancelledError from None

    async def _fly_on(self, flight: Flight) -> None:
        """Await a call. A task costs several times a step, so this one goes on to the next call while it may."""
        execution, task = self.execution, asyncio.current_task()
        assert task is not None
        slice_ends = execution.now() + _TIME_SLICE
        while True:
            begun = flight.begun = execution.begin(flight.context) if flight.begun is None else flight.begun
            outcome = await execution.finish(flight.context, begun) if isinstance(begun, Awaitable) else begun
            if outcome.at > slice_ends or not self._may_go_on(task):
                self.arrive(flight, outcome)
                return
            flight.outcome = outcome
            self.land(flight)
            effects = execution.feed(outcome)
            call = effects[0] if len(effects) == 1 else None
            if not (isinstance(call, Call) and call.timeout is None and _is_native(call)):
                self.effects.extend(effects)
                return
            flight = self.tasks[task] = self.board(execution.caller.context_for(call), flight.variables)
            flight.task = task

    def _may_go_on(self, task: asyncio.Task[None]) -> bool:
        if self.execution.journaled or self.effects or len(self.flights) > 1 or task.cancelling():
            return False
        if self.sleeper is None or self.sleeper.cancelled():  # The caller was cancelled, and has yet to hear of it.
            return False
        # What one callable sets must not reach the next.
        current, given = copy_context(), self.variables
        return len(current) == len(given) and all(current[variable] is value for variable, value in given.items())

    async def _drive(self) -> None:
        execution = self.execution
        while True:
            while self.effects:
                self.dispatch(self.effects.popleft())
            if execution.finished:
                return
            if (outcome := self.next_outcome()) is not None:
                await self._tell(execution.feed, outcome)
            elif execution.has_news:
                await self._tell(execution.poll)
            else:
                await self._sleep_shielded(self.timers.seconds_to_next(self.longest_wait))

    async def _tell(self, method: Callable[..., list[Effect]], *outcome: Outcome) -> None:
        if self.execution.journaled:
            self.effects.extend(await off_loop(lambda: method(*outcome), self.execution.hand_back))
        else:
            self.effects.extend(method(*outcome))

    async def _sleep_shielded(self, seconds: float) -> None:
        try:
            await self.sleep(seconds)
        except asyncio.CancelledError as cancellation:
            self.execution.hand_back(cancellation)


def _is_native(call: Call) -> bool:
    return call.role != "parse" and checks.is_async(call.function)
