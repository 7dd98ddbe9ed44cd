"""The interpreters that block their caller. Awaitables run on one event loop, on the caller's thread."""

from collections.abc import Awaitable, Iterator
from contextlib import suppress
from queue import Empty
from typing import Any

from attrs import field, frozen

from backout.awaiting import in_running_loop, refuse_async_callables
from backout.calling import CONTEXTS
from backout.engines.dispatcher import SIGNAL_LATENCY, Dispatcher, Flight
from backout.options import RunOptions
from backout_core.effects import Call, Wait
from backout_core.errors import UsageError
from backout_core.outcomes import Answered, Elapsed, Interrupted, Outcome
from backout_core.plan import AnyPlan
from backout_core.results import RunResult


def at_least_one(_: object, attribute: Any, value: int | None) -> None:
    if value is not None and (type(value) is not int or value < 1):
        raise UsageError(f"{attribute.name} is {value!r}; give a whole number, at least 1")


@frozen
class SyncInterpreter:
    """Runs every callable on the caller's thread, one at a time. Only one with a timeout needs a helper thread."""

    def execute(self, plan: AnyPlan, input: Any, options: RunOptions) -> RunResult[Any]:
        return _Blocking(plan, input, options, 1).run(inline=True)


@frozen
class ThreadedInterpreter:
    """Runs callables on worker threads, and up to `max_workers` steps of a run's parallel phase side by side."""

    max_workers: int | None = field(default=32, validator=at_least_one)

    def execute(self, plan: AnyPlan, input: Any, options: RunOptions) -> RunResult[Any]:
        return _Blocking(plan, input, options, self.max_workers or float("inf")).run(inline=False)


class _Blocking(Dispatcher):
    def run(self, inline: bool) -> RunResult[Any]:
        if in_running_loop():
            refuse_async_callables(self.execution.caller.plan)
        self.longest_wait = SIGNAL_LATENCY  # For the host's own signal handlers too.
        with self.execution as execution:
            self.effects.extend(execution.start())
            try:
                self._drive_through_interrupts(inline)
            finally:
                self._close()
            return execution.result()

    def follow_up(self, flight: Flight, begun: Outcome | Awaitable[object]) -> Outcome | None:
        if isinstance(begun, Awaitable) and self.loop is None:
            if in_running_loop():
                return self.land(flight, self.execution.refuse(flight.context, begun))
            import asyncio

            self.loop = asyncio.new_event_loop()
        return super().follow_up(flight, begun)

    def _drive_through_interrupts(self, inline: bool) -> None:
        """With signals left to the host, its handlers can raise anywhere in here. The run still unwinds."""
        interrupts = 0
        while True:
            try:
                return self._drive(inline)
            except (KeyboardInterrupt, SystemExit) as error:
                interrupts += 1
                self.execution.hand_back(error)
                if interrupts > 1:
                    self.execution.caller.stopper.abandon()
                for outcome in list(self._mislaid(error)):
                    self.effects.extend(self.execution.feed(outcome))

    def _drive(self, inline: bool) -> None:
        execution, effects = self.execution, self.effects
        caller, begin, feed = execution.caller, execution.begin, execution.feed
        while True:
            while effects:
                effect = effects.popleft()
                if not (inline and type(effect) is Call and effect.timeout is None):
                    self.dispatch(effect)
                    continue
                context, variables = CONTEXTS[effect.role](caller, effect), self.variables.copy()
                begun: Any = variables.run(begin, context)
                if type(begun) is not Answered:
                    begun = self.follow_up(self.board(context, variables), begun)
                if begun is not None:
                    effects += feed(begun)
            if execution.finished:
                return
            if (outcome := self.next_outcome()) is not None:
                effects += feed(outcome)
            elif execution.has_news:
                effects += execution.poll()
            elif (outcome := self._wait(self.patience())) is not None:
                effects += feed(outcome)

    def _wait(self, seconds: float) -> Outcome | None:
        if self.loop is not None:
            self.loop.run_until_complete(self.sleep(seconds))
            return None
        try:
            message = self.inbox.get(timeout=seconds)
        except Empty:
            return None
        return message()

    def _mislaid(self, error: BaseException) -> Iterator[Outcome]:
        """Outcomes for the effects that the machine awaits, but that the interrupt made us drop."""
        known = {*self.flights, *(effect.ticket for effect in self.effects if isinstance(effect, Call | Wait))}
        known |= {subject.ticket for _, _, subject in self.timers if isinstance(subject, Wait)}
        now = self.execution.now()
        for effect in self.execution.state.awaited.values():
            if effect.ticket not in known:
                yield Interrupted(effect, error, now) if isinstance(effect, Call) else Elapsed(effect, now)

    def _close(self) -> None:
        remaining = self.wind_down()
        while (seconds := remaining()) is not None:
            if (late := self._wait(seconds)) is not None:
                self.execution.feed(late)
        loop, self.loop = self.loop, None
        if loop is not None:
            import asyncio

            # What handlers left running in the background ends with the loop, as under asyncio.run.
            strays = asyncio.all_tasks(loop) - self.tasks.keys()
            for task in strays:
                task.cancel()
            with suppress(Exception):
                if strays:
                    loop.run_until_complete(asyncio.wait(strays, timeout=self.execution.caller.options.grace))
                loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()
