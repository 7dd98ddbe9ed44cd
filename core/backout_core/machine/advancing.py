"""The machine's two entry points, and what can be done to a run from outside."""

from typing import TypeAlias, assert_never

from attrs import evolve
from returns.result import Success

from backout_core import outstanding
from backout_core.basics.text import describe
from backout_core.context_map import context_of, merged
from backout_core.errors import RunCrashedError, RunUndoneError, is_exit, is_interruption
from backout_core.events import CancelRequested, Event, RunStarted, UnwindAbandoned, UnwindStarted
from backout_core.machine import resuming, transitions, unwinding
from backout_core.machine.branches import Draft
from backout_core.machine.ending import step_reports
from backout_core.machine.facts import RESUME, Facts, Fate, HandBack, LateError, Record
from backout_core.machine.run import Failure, Run, Settings, new_run
from backout_core.machine.state import Branch, State, TearingDown, Unwinding, new_state
from backout_core.machine.states import Stopping
from backout_core.notices import Notice
from backout_core.plan.plan import AnyPlan
from backout_core.plan.planned import PlannedStep, first_step
from backout_core.protocol import outcomes
from backout_core.protocol.effects import Call, Effect, Stop
from backout_core.protocol.outcomes import Answered, Outcome
from backout_core.results import StepReport

Transition: TypeAlias = tuple[State, list[Effect], list[Event]]
_ABANDONED = "the run was abandoned"


def start(plan: AnyPlan, input: object, settings: Settings, cancelled: str | None = None) -> Transition:
    """Begin a run. `cancelled` is the reason, for one that was cancelled before it began."""
    draft = Draft(new_state(_new_run(plan, settings, input), {}, {}, {}, None), 0.0)
    if settings.observed:
        draft.take(_started(draft.run, ()))
    if plan.warnings:
        draft.take(*plan.opening_warnings)
    if cancelled is not None:
        _cancel(draft, cancelled)
    draft.begin()
    return draft.finished()


def advance(state: State, outcome: Outcome) -> Transition:
    """Take in one outcome."""
    draft = Draft(state, outcome.at)
    if type(outcome) is Answered and type(result := outcome.result) is Success:
        if branch := draft.claim(outcome.call):
            move = transitions.returned(branch.state, result.unwrap(), outcome.read_key, draft)
            draft.follow(branch.frame, branch.position, move)
    else:
        _take_in(draft, outcome)
    return draft.finished()


def _take_in(draft: Draft, outcome: Outcome) -> None:
    match outcome:
        case Answered(call, result, _, read_key):
            _raised(draft, draft.claim(call), call, result.failure(), False, read_key)
        case outcomes.Interrupted(call, error):
            _raised(draft, draft.claim(call), call, error, True, False)
        case outcomes.Overdue(call):
            if branch := draft.claim(call):
                draft.follow(branch.frame, branch.position, transitions.overdue(branch.state, draft))
        case outcomes.Withheld(call):
            if branch := draft.claim(call):
                draft.follow(branch.frame, branch.position, transitions.withheld(branch.state, draft))
        case outcomes.Elapsed(wait):
            if branch := draft.claim(wait):
                draft.follow(branch.frame, branch.position, transitions.returned(branch.state, None, False, draft))
        case outcomes.SettledByHand(address, _, undone):
            _settle_by_hand(draft, address, undone)
        case outcomes.UndoRequested(_, cleanups):
            _undo(draft, cleanups)
        case outcomes.RetryRequested():
            _retry(draft)
        case outcomes.ResumeRequested():
            _resume(draft)
        case _ if draft.run.stage == "finished":
            pass
        case outcomes.Cancelled(reason):
            _cancel(draft, reason)
        case outcomes.Abandoned():
            _abandon(draft)
        case outcomes.Faulted(error):
            draft.take(Notice("run-fault", describe(error), "the run stops here and unwinds"))
            _fault(draft, error)
        case outcomes.Restarted(resume, _, clock):
            _restart(draft, resume, clock)
        case outcomes.Woken(clock):
            draft.wake(clock)
        case _:
            assert_never(outcome)


def _new_run(plan: AnyPlan, settings: Settings, input: object) -> Run:
    run = new_run(plan, settings, input)
    return evolve(run, item_names=context_of(dict.fromkeys(plan.item_names))) if plan.item_names else run


def _started(run: Run, earlier: tuple[StepReport, ...]) -> RunStarted:
    return RunStarted(run.plan, run.settings.run_id, run.settings.dry_run, earlier, run.settings.width)


def _raised(
    draft: Draft, branch: Branch | None, call: Call, error: BaseException, cut_off: bool, read_key: bool
) -> None:
    if branch is None:
        draft.take(LateError(call.ticket, error))
        return
    tearing_down = isinstance(branch.frame, TearingDown)
    # An exit from an undo is that undo's error: raised, a clean exit code could hide the failure.
    exits = is_exit(error) and draft.run.stage == "forward" and not tearing_down
    if exits or (isinstance(error, KeyboardInterrupt) and not draft.run.settings.signals_handled):
        draft.take(HandBack(error))
        if tearing_down:  # Its failure stops nothing, and yet the host wants the run to stop.
            _cancel(draft, f"interrupted by {type(error).__name__}")
    move = transitions.raised(branch.state, error, cut_off or is_interruption(error), read_key, draft)
    draft.follow(branch.frame, branch.position, move)


def _cancel(draft: Draft, reason: str) -> None:
    if draft.run.cancelled is None:
        draft.change(cancelled=reason, halted=True)
        draft.take(CancelRequested(reason), *_stops(draft, reason, tidying=False))


def _abandon(draft: Draft) -> None:
    _cancel(draft, _ABANDONED)
    if not draft.run.abandoned:
        draft.change(abandoned=True)
        draft.take(UnwindAbandoned(), *_stops(draft, _ABANDONED, tidying=True))


def _stops(draft: Draft, reason: str, tidying: bool) -> list[Stop]:
    calls = [branch.state.effect for branch in draft.branches.values() if not isinstance(branch.state, Stopping)]
    return [
        Stop(call, reason, interrupt=not tidying, grace=draft.run.settings.grace)
        for call in calls
        if isinstance(call, Call) and call.survives_cancellation == tidying
    ]


def _fault(draft: Draft, error: BaseException) -> None:
    if draft.run.fault is None and draft.run.stage != "unwinding":
        draft.change(fault=Failure(error, _where(draft)), halted=True)


def _where(draft: Draft) -> PlannedStep:
    """The earliest step that the run is at."""
    if not draft.branches:
        return draft.parked[min(draft.parked)].state.asked.tried.step
    branch = draft.branches[min(draft.branches)]
    if isinstance(branch.frame, TearingDown):
        return branch.frame.tasks[branch.position].step
    assert not isinstance(branch.frame, Unwinding)
    step = first_step(branch.frame.block.parts[branch.position])
    assert step is not None
    return step


def _restart(draft: Draft, resume: bool, clock: float) -> None:
    _announce(draft)
    if not resume:
        _fault(draft, RunCrashedError("the process died before the run was over"))
    lost, draft.branches, run = draft.branches, {}, draft.run
    draft.has_room = True  # This interpreter may be wider than the last.
    for branch in lost.values():
        if isinstance(frame := branch.frame, Unwinding) and frame.then is None and run.failure is not None:
            ahead = unwinding.rollbacks_in(frame.tasks[branch.position :], run)
            draft.take(UnwindStarted(run.failure.error, run.failure.step.ref, ahead))
    for path in sorted(lost):
        branch = lost[path]
        move = transitions.lost_to_crash(branch.state, draft)
        # An operator dealt with the tries so far. What later ones leave is to be reported like any other.
        if draft.run.by_hand.get(address := branch.state.effect.subject.address, False) is None:
            draft.change(by_hand=merged(draft.run.by_hand, {}, [address]))
        draft.follow(branch.frame, branch.position, move)
    if resume:
        draft.wake(clock)


def _undo(draft: Draft, cleanups: bool) -> None:
    stage, failure, error = draft.run.stage, draft.run.failure, RunUndoneError("the run was undone on request")
    if stage not in ("waiting", "finished"):
        return
    _announce(draft)
    draft.change(undo_requested=True)
    records = Facts(draft.history).records()
    if stage == "waiting":
        _fault(draft, error)
    elif records or failure:
        if failure is None:
            failure = Failure(error, max((record.step for record in records.values()), key=lambda step: step.path))
        failure = evolve(failure, escaping=False)
        draft.change(cancelled=None)
        draft.work_through(unwinding.retries(records.values(), draft.run, False) if cleanups else (), then=failure)


def _retry(draft: Draft) -> None:
    if draft.run.stage == "finished":
        _announce(draft)
        failure = draft.run.failure and evolve(draft.run.failure, escaping=False)
        draft.change(cancelled=None, failure=failure)
        tasks = unwinding.retries(Facts(draft.history).records().values(), draft.run, True)
        if failure is not None:
            draft.take(UnwindStarted(failure.error, failure.step.ref, unwinding.rollbacks_in(tasks, draft.run)))
        draft.work_through(tasks)


def _resume(draft: Draft) -> None:
    run, records = draft.run, Facts(draft.history).records().values()
    blocked = resuming.obstacles(item for record in records for item in record.report.outstanding)
    if run.stage != "finished" or run.failure is None or blocked:
        return
    kept = resuming.kept(draft.history, run)
    draft.run = evolve(_new_run(run.plan, run.settings, run.input), kept=kept, taken_up=True)
    earlier = sorted(kept.records.values(), key=lambda record: record.step.path)
    warnings = resuming.reopened(records, run.failure.step, run.undo_requested, kept)
    draft.take(_started(run, tuple(record.report for record in earlier)), RESUME, *warnings)
    draft.begin()


def _settle_by_hand(draft: Draft, address: str, undone: bool) -> None:
    run, record = draft.run, Facts(draft.history).records().get(address)
    if record is not None:
        past = record.past if record.fate == "standing" else transitions.past_by_hand(record.step, record.past)
        record = evolve(
            record,
            fate=_fate_by_hand(draft, record) if undone and record.fate == "standing" else record.fate,
            report=outstanding.by_hand(record.report, undone, record.step.spec.teardown),
            past=evolve(past, in_doubt=False, nested=()),
        )
        before = draft.history
        draft.take(record)
        if run.kept is not None and address not in resuming.current(before, run.kept):
            # The record is from before the resume, and speaks neither for a try in flight nor for one to come.
            pasts = {**run.kept.pasts, address: resuming.past_after(record)}
            draft.change(kept=evolve(run.kept, pasts=pasts, settled={**run.kept.settled, address: record}))
            record = None
    if record is not None or any(branch.state.effect.subject.address == address for branch in draft.branches.values()):
        draft.change(by_hand=merged(run.by_hand, {address: record}))


def _fate_by_hand(draft: Draft, record: Record) -> Fate:
    """To run a teardown whose script has got through is to do the run's next work for it, and undoes nothing."""
    frames = [branch.frame for branch in draft.branches.values() if isinstance(branch.frame, TearingDown)]
    is_next = any(task.step is record.step for frame in frames for task in frame.tasks)
    has_failed = draft.run.stage in ("forward", "waiting") and outstanding.is_undo_due(record.report)
    return "released" if is_next or has_failed else "undone by hand"


def _announce(draft: Draft) -> None:
    """The run is taken up again."""
    draft.change(abandoned=False, taken_up=True)
    run = draft.run
    if run.settings.observed:
        earlier = tuple(report for report in step_reports(run, Facts(draft.history)) if report.status != "pending")
        draft.take(_started(run, earlier))
