"""The machine's two entry points."""

from typing import TypeAlias, TypeVar

from returns.pipeline import is_successful
from returns.result import Failure

from backout_core import outcomes
from backout_core.context_map import EMPTY
from backout_core.effects import Call, Effect, Wait
from backout_core.events import Event, RunStarted
from backout_core.hazards import NO_STEPS
from backout_core.machine import calls, forward, intervening, unwinding
from backout_core.machine.facts import LateError
from backout_core.machine.state import Run, Settings, State
from backout_core.machine.turn import Turn
from backout_core.outcomes import Outcome
from backout_core.plan import AnyPlan

Transition: TypeAlias = tuple[State, list[Effect], list[Event]]
Awaited = TypeVar("Awaited", Call, Wait)


def start(plan: AnyPlan, input: object, settings: Settings, cancelled: str | None = None) -> Transition:
    """Begin a run. `cancelled` is the reason, for one that was cancelled before it began."""
    turn = Turn(State(Run(plan, settings, input), 0, EMPTY, None, {}), 0.0)
    turn.emit(RunStarted(plan, settings.run_id, settings.dry_run))
    for notice in plan.snapshot.warnings if plan.steps else (NO_STEPS,):
        turn.warn(notice)
    if cancelled is not None:
        intervening.cancel(turn, cancelled)
    return _carry_on(turn)


def advance(state: State, outcome: Outcome) -> Transition:
    """Take in one outcome."""
    turn = Turn(state, outcome.at)
    match outcome:
        case outcomes.Answered():
            if call := _claim(turn, outcome.call):
                calls.answered(turn, call, outcome.result)
            elif not is_successful(outcome.result):
                turn.record(LateError(outcome.call.ticket, outcome.result.failure()))
        case outcomes.Interrupted():
            if call := _claim(turn, outcome.call):
                calls.answered(turn, call, Failure(outcome.error), interrupted=True)
            else:
                turn.record(LateError(outcome.call.ticket, outcome.error))
        case outcomes.Overdue():
            if call := _claim(turn, outcome.call):
                calls.overdue(turn, call)
        case outcomes.Withheld():
            if call := _claim(turn, outcome.call):
                calls.reissue(turn, call)
        case outcomes.Elapsed():
            if wait := _claim(turn, outcome.wait):
                calls.elapsed(turn, wait)
        case outcomes.SettledByHand():
            turn.change(by_hand=turn.run.by_hand | {outcome.index})
        case outcomes.UndoRequested():
            if state.finished:
                intervening.undo(turn)
        case _ if state.finished:
            pass
        case outcomes.Cancelled():
            intervening.cancel(turn, outcome.reason)
        case outcomes.Abandoned():
            intervening.abandon(turn)
        case outcomes.Faulted():
            intervening.fault(turn, outcome.error)
        case outcomes.Restarted():
            intervening.restart(turn, outcome.resume)
    return _carry_on(turn)


def _claim(turn: Turn, effect: Awaited) -> Awaited | None:
    """Stop awaiting the effect, and return the machine's own record of it; None if it was not awaited."""
    index = effect.lane.subject.index
    awaited = turn.awaited.get(index)
    if awaited is effect or (isinstance(awaited, type(effect)) and awaited.ticket == effect.ticket):
        del turn.awaited[index]
        return awaited
    return None


def _carry_on(turn: Turn) -> Transition:
    if turn.run.halted and turn.awaited:
        for effect in list(turn.awaited.values()):
            if isinstance(effect, Wait) and calls.is_pointless(turn, effect):
                del turn.awaited[effect.lane.subject.index]
                calls.elapsed(turn, effect)
    if turn.run.stage == "forward":
        forward.proceed(turn)
    elif turn.run.stage == "unwinding":
        unwinding.proceed(turn)
    return State(turn.run, turn.cursor, turn.ctx, turn.history, turn.awaited), turn.effects, turn.events
