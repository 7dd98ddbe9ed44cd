"""Performs effects on threads and tasks, and gathers their outcomes. The interpreters differ in how they wait."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from itertools import count
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING

from backout.awaiting import discard
from backout.call_contexts import CallContext
from backout.engines.workers import Workers
from backout.execution import Execution
from backout.options import RunOptions
from backout_core.effects import Call, Effect, Stop, Ticket, Wait
from backout_core.outcomes import Elapsed, Outcome, Overdue, Withheld
from backout_core.plan import AnyPlan

if TYPE_CHECKING:
    import asyncio

# How long a finished run waits for a try that was told to stop, to learn what it raised and to leave no thread.
_LINGER = 0.02
# A signal that lands just before a wait begins, or on another thread, is handled only once that wait is over.
SIGNAL_LATENCY = 0.05
_HOSTS_SIGNAL_LATENCY = 1.0  # Longer, since a service may have thousands of runs waiting on its loop.

# Runs on the dispatcher's thread, on behalf of another.
Message = Callable[[], Outcome | None]


class Flight:
    """A call that is running on another thread or as a task."""

    __slots__ = ("awaitable", "context", "deadline", "interrupted_at", "task", "variables")

    def __init__(self, context: CallContext, variables: Context) -> None:
        self.context = context
        self.variables = variables
        self.awaitable: Awaitable[object] | None = None
        self.task: asyncio.Task[None] | None = None
        self.deadline: float | None = None
        self.interrupted_at: float | None = None


class Dispatcher:
    """All of it runs on one thread, except `post`."""

    def __init__(self, plan: AnyPlan, input: object, options: RunOptions, width: float) -> None:
        self.execution = Execution(plan, input, options, width=width, wake=lambda: self.post(lambda: None))
        self.variables = copy_context()
        self.inbox: SimpleQueue[Message] = SimpleQueue()
        self.effects: deque[Effect] = deque()
        self.flights: dict[Ticket, Flight] = {}
        self.workers = Workers(self._worker_exited)
        self.loop: asyncio.AbstractEventLoop | None = None
        self.tasks: dict[asyncio.Task[None], Flight] = {}
        self.timers: list[tuple[float, int, Flight | Wait]] = []
        self.longest_wait = SIGNAL_LATENCY if options.handle_signals else _HOSTS_SIGNAL_LATENCY
        self._order = count()
        self._sleeper: asyncio.Future[None] | None = None

    def post(self, message: Message) -> None:
        self.inbox.put(message)
        if self.loop is not None:
            with suppress(RuntimeError):  # A detached try may outlive the loop.
                self.loop.call_soon_threadsafe(self.wake)

    def dispatch(self, effect: Effect) -> None:
        if isinstance(effect, Call):
            flight = self.board(self.execution.caller.context_for(effect), self.variables.copy())
            self.launch(flight)
        elif isinstance(effect, Wait):
            self._set_timer(self.execution.now() + effect.seconds, effect)
        else:
            self._stop(effect)

    def board(self, context: CallContext, variables: Context) -> Flight:
        call = context._call
        flight = self.flights[call.ticket] = Flight(context, variables)
        if call.timeout is not None:
            self._set_deadline(flight, call.timeout)
        return flight

    def launch(self, flight: Flight) -> None:
        """Make the call on a worker thread."""

        def job() -> None:
            begun = flight.variables.run(self.execution.begin, flight.context)
            self.post(lambda: self._back_from_worker(flight, begun))

        flight.context._token()  # Now, so that two threads never race to make it.
        try:
            self.workers.submit(job)
        except RuntimeError as error:  # The system has no thread to give.
            self.arrive(flight, self.execution.failure(flight.context, error))

    def follow_up(self, flight: Flight, begun: Outcome | Awaitable[object]) -> Outcome | None:
        """Land a call that has its outcome, or await what it returned."""
        if not isinstance(begun, Awaitable):
            return self.land(flight, begun)
        flight.awaitable = begun
        self.spawn(flight)
        return None

    def spawn(self, flight: Flight) -> None:
        assert self.loop is not None
        task = flight.task = self.loop.create_task(self.fly(flight), context=flight.variables)
        self.tasks[task] = flight
        task.add_done_callback(self._task_done)
        if flight.interrupted_at is not None:
            task.cancel()

    async def fly(self, flight: Flight) -> None:
        assert flight.awaitable is not None
        self.arrive(flight, await self.execution.finish(flight.context, flight.awaitable))

    def arrive(self, flight: Flight, outcome: Outcome) -> None:
        flight.task = None
        self.inbox.put(lambda: self.land(flight, outcome))
        self.wake()

    def land(self, flight: Flight, outcome: Outcome) -> Outcome:
        flight.deadline = flight.task = None
        self.flights.pop(flight.context._call.ticket, None)
        return outcome

    def next_outcome(self) -> Outcome | None:
        """An outcome that is ready. An answer goes before a deadline, since its work is done."""
        while not self.inbox.empty():
            if (outcome := self.inbox.get()()) is not None:
                return outcome
        while self.timers and self.timers[0][0] <= self.execution.now():
            due, _, subject = heapq.heappop(self.timers)
            if isinstance(subject, Wait):
                return Elapsed(subject, self.execution.now())
            if subject.deadline == due:
                subject.deadline = None
                return Overdue(subject.context._call, self.execution.now())
        return None

    def patience(self) -> float:
        """How long to wait for a message."""
        if not self.timers:
            return self.longest_wait
        return min(self.longest_wait, max(0.0, self.timers[0][0] - self.execution.now()))

    async def sleep(self, seconds: float) -> None:
        """Let the loop run until there is a message."""
        assert self.loop is not None
        if self.inbox.empty():
            sleeper = self._sleeper = self.loop.create_future()
            timer = self.loop.call_later(seconds, self.wake)
            try:
                await sleeper
            finally:
                timer.cancel()

    def wake(self) -> None:
        if self._sleeper is not None and not self._sleeper.done():
            self._sleeper.set_result(None)

    def wind_down(self) -> Callable[[], float | None]:
        """Begin to close. The function gives how long to wait for threads and tasks, or None when it is over."""
        while self.effects:
            self.dispatch(self.effects.popleft())
        self.timers.clear()
        self.workers.dismiss()
        execution, grace = self.execution, self.execution.caller.options.grace
        began = execution.now()

        def remaining() -> float | None:
            while (late := self.next_outcome()) is not None:
                execution.feed(late)
            limit = began + _LINGER if self.workers.threads else 0.0
            if len(self.workers.threads) > self.workers.busy:
                limit = execution.now() + _LINGER  # An idle thread is sure to exit.
            for task, flight in self.tasks.items():
                over = (began if flight.interrupted_at is None else flight.interrupted_at) + grace
                if execution.now() >= over and task.cancelling() < 2:
                    task.cancel()
                limit = max(limit, max(over, began) + _LINGER)
            return min(limit - execution.now(), _LINGER / 2) if limit > execution.now() else None

        return remaining

    def _back_from_worker(self, flight: Flight, begun: Outcome | Awaitable[object]) -> Outcome | None:
        self.workers.job_done()
        return self.follow_up(flight, begun)

    def _worker_exited(self, thread: Thread) -> None:
        self.post(lambda: self.workers.reap(thread))

    def _task_done(self, task: asyncio.Task[None]) -> None:
        flight = self.tasks.pop(task)
        if flight.task is task:  # It was cancelled before its first line ran.
            if flight.awaitable is None:
                self.arrive(flight, Withheld(flight.context._call, self.execution.now()))
            else:
                from asyncio import CancelledError

                discard(flight.awaitable)
                self.arrive(flight, self.execution.failure(flight.context, CancelledError()))
        self.wake()

    def _stop(self, stop: Stop) -> None:
        flight = self.flights.get(stop.call.ticket)
        if flight is None:
            return
        flight.context._token().cancel(stop.reason)
        if stop.grace is not None:
            self._set_deadline(flight, stop.grace)
        if stop.interrupt and flight.interrupted_at is None:
            flight.interrupted_at = self.execution.now()
            if flight.task is not None:
                flight.context._cut_off = True
                flight.task.cancel()

    def _set_deadline(self, flight: Flight, seconds: float) -> None:
        due = self.execution.now() + seconds
        if flight.deadline is None or due < flight.deadline:
            flight.deadline = due
            self._set_timer(due, flight)

    def _set_timer(self, due: float, subject: Flight | Wait) -> None:
        heapq.heappush(self.timers, (due, next(self._order), subject))
