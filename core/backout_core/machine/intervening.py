"""What can be done to a run from outside: cancel it, abandon it, fail it, restart it, undo it."""

from backout_core.effects import TRY_ROLES, Call, Stop
from backout_core.errors import RunCrashedError, ScriptAbortedError
from backout_core.events import CancelRequested, RunStarted, UnwindAbandoned, UnwindStarted
from backout_core.machine import calls, tries, unwinding
from backout_core.machine.ending import owed_undos, step_reports
from backout_core.machine.state import Trouble
from backout_core.machine.turn import Turn
from backout_core.notices import Notice
from backout_core.planned import Leave, PlannedStep
from backout_core.text import describe

_ABANDONED = "the run was abandoned"


def cancel(turn: Turn, reason: str) -> None:
    if turn.run.cancelled is None:
        turn.change(cancelled=reason, halted=True)
        turn.emit(CancelRequested(reason))
        _stop_calls(turn, reason, tidying=False)


def abandon(turn: Turn) -> None:
    cancel(turn, _ABANDONED)
    if not turn.run.abandoned:
        turn.change(abandoned=True)
        turn.emit(UnwindAbandoned())
        _stop_calls(turn, _ABANDONED, tidying=True)


def fault(turn: Turn, error: BaseException) -> None:
    turn.warn(Notice("run-fault", describe(error), "the run stops here and unwinds"))
    _doom(turn, error)


def restart(turn: Turn, resume: bool) -> None:
    _announce(turn)
    turn.change(abandoned=False)
    if not resume:
        _doom(turn, RunCrashedError("the process died before the run was over"))
    failure = turn.run.failure
    if turn.run.stage == "unwinding" and failure is not None:
        turn.emit(UnwindStarted(failure.error, failure.step.ref, owed_undos(turn.run, turn.history)))
    in_flight, turn.awaited = turn.awaited, {}
    for _, effect in sorted(in_flight.items()):
        if not (isinstance(effect, Call) and effect.role in TRY_ROLES):
            calls.reissue(turn, effect)
        elif effect.subject.index in turn.run.by_hand:
            tries.cleaned_up(turn, tries.lost_to_crash(turn, effect))
        else:
            tries.clean_up(turn, tries.lost_to_crash(turn, effect))


def undo(turn: Turn) -> None:
    _announce(turn)
    steps, failure = turn.run.plan.steps, turn.run.failure
    if steps:
        turn.change(abandoned=False, cancelled=None)
        error = ScriptAbortedError("the run was undone on request")
        unwinding.begin(turn, Trouble(failure.error, failure.step) if failure else Trouble(error, steps[-1]), "all")


def _announce(turn: Turn) -> None:
    run = turn.run
    earlier = tuple(report for report in step_reports(run, turn.history) if report.status != "pending")
    turn.emit(RunStarted(run.plan, run.settings.run_id, run.settings.dry_run, earlier))


def _stop_calls(turn: Turn, reason: str, tidying: bool) -> None:
    for effect in turn.awaited.values():
        told_already = effect.role in TRY_ROLES and effect.lane.memo.detached
        if isinstance(effect, Call) and effect.survives_cancellation == tidying and not told_already:
            turn.effects.append(Stop(effect, reason, interrupt=not tidying, grace=turn.run.settings.grace))


def _doom(turn: Turn, error: BaseException) -> None:
    if turn.run.stage == "forward" and turn.run.doom is None and turn.run.plan.steps:
        turn.change(doom=Trouble(error, _current_step(turn)), halted=True)


def _current_step(turn: Turn) -> PlannedStep:
    plan = turn.run.plan
    upcoming = (node.index for node in plan.program[turn.cursor :] if not isinstance(node, Leave))
    index = min(turn.awaited) if turn.awaited else next(upcoming, len(plan.steps))
    step: PlannedStep = plan.steps[min(index, len(plan.steps) - 1)]
    return step
