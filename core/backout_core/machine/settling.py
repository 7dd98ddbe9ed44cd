"""The ways in which a step ends, and what each does to the context."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve

from backout_core.basics.quick import quick
from backout_core.basics.text import describe
from backout_core.context_map import EMPTY, ContextMap, context_of, merged
from backout_core.errors import ends_run
from backout_core.events import StepFinished
from backout_core.machine.facts import NO_PAST, Fate, Past, Record, new_record
from backout_core.machine.run import Failure, Moment, Run, TeardownDue, Uncacheable
from backout_core.machine.states import Caching, Done, Move, Note, Trying, after, new_done
from backout_core.notices import Notice
from backout_core.outstanding import after_tries
from backout_core.plan.planned import PlannedPhase, PlannedStep
from backout_core.protocol.effects import Call
from backout_core.results import Failed, Outstanding, StepReport, StepStatus
from backout_core.step import Unchanged
from backout_core.unknown import Unknown, with_unknown_keys

_new_report = quick(StepReport)


def completed(tried: Trying, output: object, at: Moment) -> Move:
    """The step's handler returned."""
    step, call, past = tried.step, tried.effect, tried.past
    spec = step.spec
    notes: tuple[Note, ...] = ()
    fate: Fate = "standing"
    if type(output) is dict or output is None:
        pass
    elif isinstance(output, Unchanged):
        output, fate = output.value, "unchanged"
        if past.error is not None and (spec.rollback or spec.teardown) and not spec.cleanup:
            message = f'step "{step.address}" returned Unchanged after a failed try, which may have done the work'
            notes = (Notice("unchanged-after-failure", message, "nothing will undo that; give the step a cleanup"),)
    elif isinstance(output, Failed) and spec.provides is None:
        message = f'step "{step.address}" returned the result of a run that failed, and counts as a success'
        notes = (Notice("failed-run-returned", message, "pass raise_on_error=True to that run"),)
        past = with_nested(step, past, output.outstanding)
    if past.in_doubt and spec.irreversible and at.run.taken_up:  # Its work is now known to be there, and is to stay.
        past = evolve(past, in_doubt=False)
    try:
        ctx = with_output(call.ctx, step, output)
    except Exception as error:  # A mapping that cannot be read must not cost its step the undo.
        ctx, notes = call.ctx, (*notes, Failure(error, step))
    undo_ctx = context_of({key: ctx[key] for key in spec.rollback_keys if key in ctx}) if spec.rollback_keys else EMPTY
    report = _report(step, "success", call.attempt, at.now - tried.started, past)
    record = new_record(step, fate, report, call.input, undo_ctx, output, past)
    notes += (record, StepFinished(report)) if at.run.settings.observed else (record,)
    if spec.teardown and fate == "standing":
        notes += (TeardownDue(record),)
    return notes, new_done(ctx) if step.slot is None else stored(step, step, output, ctx, at.run, call.attempt)


def failed(tried: Trying, error: BaseException, past: Past, at: Moment, escaping: bool = False) -> Move:
    """The step has had its last try, or its guard failed. Either fails the run."""
    record = _failed_record(tried, "failed", error, past, at)
    return (Failure(error, tried.step, escaping), record, StepFinished(record.report)), Done(tried.effect.ctx)


def passed_over(tried: Trying, error: BaseException, past: Past, at: Moment) -> Move:
    """An optional step has failed. Its phase has not got through whole, so that is not cached."""
    step, record = tried.step, _failed_record(tried, "passed over", error, past, at)
    warning = Notice(
        "optional-step-failed",
        f'optional step "{step.address}" failed: {describe(error)}',
        "the run goes on without it",
    )
    return after(record, StepFinished(record.report), warning, then=passed_through(record, tried.effect.ctx))


def passed_through(record: Record, ctx: ContextMap) -> Move:
    """Go on from a step as it ended, as a resumed run does from those that it keeps."""
    step = record.step
    if record.fate != "passed over":
        return (), Done(with_output(ctx, step, record.output))
    return (Uncacheable(step.phase),) if step.within.slot else (), Done(merged(ctx, {}, step.spec.clean))


def with_nested(step: PlannedStep, past: Past, left: Sequence[Outstanding]) -> Past:
    """What a run nested in the step left outstanding is the step's."""
    ours = [Outstanding(step.phase, step.name, item.kind, item.error, item.inner or str(item)) for item in left]
    return evolve(past, nested=(*past.nested, *ours)) if ours else past


def fails_the_run(step: PlannedStep, error: BaseException) -> bool:
    return not step.spec.optional or ends_run(error)


def spared(step: PlannedStep, status: StepStatus, run: Run) -> tuple[Note, ...]:
    """The step was skipped, or served from cache."""
    past = past_of(step, run)
    report = _report(step, status, 0, 0.0, past)
    return Record(step, "spared", report, None, EMPTY, None, past), StepFinished(report)


def past_of(step: PlannedStep, run: Run) -> Past:
    return NO_PAST if run.kept is None else run.kept.pasts.get(step.address, NO_PAST)


def stored(
    subject: PlannedStep | PlannedPhase, last: PlannedStep, value: object, ctx: ContextMap, run: Run, attempt: int = 1
) -> Caching | Done:
    """Write the cache slot of a step, or of a phase that ends in the step `last`."""
    if not run.settings.write_cache or subject.address in run.uncacheable or run.abandoned:
        return Done(ctx)
    return Caching(Call("store", subject, attempt, ctx=ctx, value=value, cache_keys=run.cache_keys), last)


def with_output(ctx: ContextMap, step: PlannedStep, output: Any) -> ContextMap:
    """The context after a step's cleans and output."""
    provides = step.spec.provides
    if provides:
        writes: Mapping[Any, Any] = {provides: output}
    elif provides is False or output is None:
        writes = {}
    elif type(output) is dict or isinstance(output, Mapping):
        writes = output
    else:
        writes = with_unknown_keys(ctx, output) if isinstance(output, Unknown) else {}
    return merged(ctx, writes, step.spec.clean)


def _failed_record(tried: Trying, fate: Fate, error: BaseException, past: Past, at: Moment) -> Record:
    step, call, past = tried.step, tried.effect, evolve(past, error=error)
    report = _report(step, "failed", call.attempt, at.now - tried.started, past)
    return Record(step, fate, report, call.input, EMPTY if past.cleanup_error is None else call.ctx, None, past)


def _report(step: PlannedStep, status: StepStatus, attempts: int, duration: float, past: Past) -> StepReport:
    report = _new_report(
        step.phase, step.name, status, attempts, duration, None, False, None, step.within.origin.item, ()
    )
    if past is NO_PAST:
        return report
    error = past.error if status == "failed" else None
    report = evolve(report, error=error, in_doubt=past.in_doubt, cleanup_error=past.cleanup_error)
    return after_tries(report, past.error, past.nested)
