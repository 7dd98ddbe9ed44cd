"""Sends what became of a call or a wait to the rules for its role."""

from returns.pipeline import is_successful
from returns.result import Failure, Result

from backout_core.cache_rules import cache_fault
from backout_core.effects import TRY_ROLES, Call, Stop, Wait
from backout_core.errors import ScriptAbortedError, ends_run, is_exit, is_interruption
from backout_core.machine import gates, mounts, retrying, tries, unwinding
from backout_core.machine.facts import HandBack, SlotChanged
from backout_core.machine.retrying import Side
from backout_core.machine.turn import Turn
from backout_core.planned import PlannedPhase

_SIDES: dict[str, Side] = {
    role: side for side in (tries.FORWARD, unwinding.BACKWARD) for role in (side.retry_if, side.delay, side.wait)
}


def answered(turn: Turn, call: Call, result: Result[object, BaseException], interrupted: bool = False) -> None:
    role = call.role
    if not is_successful(result) and _belongs_to_host(turn, call, result.failure()):
        turn.record(HandBack(result.failure()))
    if role in TRY_ROLES:
        tries.answered(turn, call, result, interrupted)
    elif role == "rollback":
        unwinding.answered(turn, call, result)
    elif role in _SIDES:
        retrying.answered(_SIDES[role], turn, call, result)
    elif role == "cleanup":
        if is_successful(result):
            tries.cleaned_up(turn, call.lane)
        else:
            tries.cleanup_failed(turn, call.lane, result.failure(), interrupted or is_interruption(result.failure()))
    elif role in ("store", "evict"):
        _store_answered(turn, call, result)
    elif role in ("mapper", "parse"):
        mounts.answered(turn, call, result)
    else:
        gates.answered(turn, call, result)


def overdue(turn: Turn, call: Call) -> None:
    if call.role in TRY_ROLES:
        tries.overdue(turn, call)
    elif call.role == "rollback":
        unwinding.overdue(turn, call)
    else:
        error = ScriptAbortedError(f'the {call.role} of "{call.subject.address}" did not stop in time')
        turn.effects.append(Stop(call, str(error), interrupt=True, grace=None))
        answered(turn, call, Failure(error), interrupted=True)


def elapsed(turn: Turn, wait: Wait) -> None:
    retrying.try_again(_SIDES[wait.role], turn, wait.lane)


def is_pointless(turn: Turn, wait: Wait) -> bool:
    """Whether the try that this wait leads to may no longer start."""
    return _SIDES[wait.role].barred(turn.run)


def reissue(turn: Turn, effect: Call | Wait) -> None:
    """Ask again for an effect that did not take place, unless the run has since stopped wanting it."""
    role, lane = effect.role, effect.lane
    if isinstance(effect, Wait):
        turn.issue(effect)
    elif role in TRY_ROLES:
        tries.withheld(turn, effect)
    elif role == "rollback":
        unwinding.start(turn, lane)
    elif role == "cleanup":
        tries.clean_up(turn, lane)
    elif role in _SIDES:
        side = _SIDES[role]
        (retrying.consider if role == side.retry_if else retrying.pace)(side, turn, lane)
    elif role not in ("store", "evict"):
        gates.ask(turn, effect.role, lane)
    elif not turn.run.abandoned:
        turn.issue(effect)


def _belongs_to_host(turn: Turn, call: Call, error: BaseException) -> bool:
    if isinstance(error, KeyboardInterrupt):
        return not turn.run.settings.signals_handled
    # An exit from a rollback is that undo's error: raised, a clean exit code could hide the failure.
    return is_exit(error) and turn.run.stage == "forward"


def _store_answered(turn: Turn, call: Call, result: Result[object, BaseException]) -> None:
    subject, writing = call.lane.subject, call.role == "store"
    if is_successful(result):
        turn.record(SlotChanged(subject, filled=writing))
        return
    error = result.failure()
    turn.warn(cache_fault(subject.slot, "write" if writing else "clear", error))
    if writing and ends_run(error):
        turn.fail(error, turn.run.plan.steps[subject.stop - 1] if isinstance(subject, PlannedPhase) else subject)
