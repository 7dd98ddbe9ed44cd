"""The result of a run, derived from its history."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

from attrs import frozen

from backout_core.basics.quick import quick
from backout_core.errors import ends_run
from backout_core.machine.facts import RESUME, UNWIND, Detached, Expanded, Facts, HandBack, LateError, Record, Remark
from backout_core.machine.frames import pending
from backout_core.machine.run import Run
from backout_core.machine.state import State
from backout_core.notices import Notice
from backout_core.outstanding import is_undo_due
from backout_core.plan.planned import Block, Part, PlannedFanOut, PlannedPhase, PlannedStep
from backout_core.results import Failed, RollbackReport, RunResult, StepRef, StepReport, Succeeded
from backout_core.unknown import presentable

Ref = TypeVar("Ref", bound=StepRef)


@frozen
class Ending:
    """A result, and what is still to be done to exceptions: notes to add, causes to set, and one to raise."""

    result: RunResult[Any]
    remarks: tuple[Remark, ...]
    causes: tuple[tuple[BaseException, BaseException], ...]
    raises: BaseException | None


_ending, _succeeded = quick(Ending), quick(Succeeded)


def ending(state: State) -> Ending:
    """How a finished run ended."""
    run, failure, facts = state.run, state.run.failure, Facts(state.history)
    # What went wrong before a resume is no part of how the run ended.
    latest = facts if run.kept is None else Facts(state.history, since=RESUME)
    notices = facts.of(Notice)
    common: dict[str, Any] = {
        "run_id": run.settings.run_id,
        "duration": run.duration,
        "steps": step_reports(run, facts),
        "warnings": tuple(dict.fromkeys(notices)) if notices else (),
        "dry_run": run.settings.dry_run,
        "recovered": run.taken_up,
        "ctx": presentable(run.ctx.copy()) if run.settings.dry_run else run.ctx.copy(),
    }
    if failure is None and facts.are_only_records:
        return _ending(_succeeded(**common), (), (), None)
    remarks, raises = latest.of(Remark), [fact.error for fact in latest.of(HandBack)]
    result: RunResult[Any]
    if failure is None:
        result = Succeeded(**common)
    else:
        undos = (Facts(state.history, since=UNWIND) if run.taken_up else facts).of(RollbackReport)
        records = facts.records() if run.taken_up or run.abandoned or run.by_hand else {}
        tried = set(map(str, undos)) if run.abandoned else set[str]()
        owed = [
            record.step
            for address, record in (records if run.abandoned else {}).items()
            if record.step.spec.rollback and is_undo_due(record.report) and address not in tried
        ]
        result = Failed(
            status="aborted" if ends_run(failure.error) else "failed",
            error=failure.error,
            failed_at=failure.step.ref,
            rollbacks=_unless_undone_by_hand(undos, records),
            owed=tuple(step.ref for step in sorted(owed, key=lambda step: step.path, reverse=True)),
            left=_unless_undone_by_hand(run.left, records),
            **common,
        )
        if failure.escaping:
            listed = ", ".join(f'"{step}"' for step in result.left if step.reason != "cached") or "none"
            remarks.append(Remark(failure.error, f"backout undid nothing. Completed steps left in place: {listed}"))
            raises.append(failure.error)
    given = {fact.ticket: fact.error for fact in latest.of(Detached)}
    causes = tuple((given[fact.ticket], fact.error) for fact in latest.of(LateError) if fact.ticket in given)
    return Ending(result, tuple(remarks), causes, raises[0] if raises else None)


def _unless_undone_by_hand(steps: Iterable[Ref], records: Mapping[str, Record]) -> tuple[Ref, ...]:
    return tuple([step for step in steps if records[str(step)].fate != "undone by hand"] if records else steps)


def has_work_standing(state: State) -> bool:
    """Whether the run has changed the world, as far as undoing an earlier run could harm that."""
    for record in Facts(state.history).records().values():
        spec = record.step.spec
        # After a failure, what merely has no rollback, such as a build, is no part of what the run set out to do.
        counts = spec.rollback or spec.irreversible or (state.run.failure is None and not spec.read_only)
        if record.report.outstanding or (
            counts and (record.fate == "standing" or (record.fate == "unchanged" and state.run.failure is None))
        ):
            return True
    return False


def steps_of_run(run: Run, facts: Facts) -> tuple[PlannedStep, ...]:
    """Those of the plan, with the items that the run has come to know in place of those that stand in."""
    if not facts.of(Expanded):
        return run.plan.steps
    expanded = {fact.block.head.address: fact.block.parts for fact in facts.of(Expanded)}

    steps: list[Part] = []
    ahead: list[Part] = [run.plan.root]
    while ahead:
        block = ahead.pop()
        assert type(block) is Block  # Only a phase holds steps, and it holds nothing else.
        block = block.sole_phase or block
        if type(block.head) is PlannedPhase:
            steps += block.parts
        else:
            parts = expanded.get(block.head.address, block.parts) if type(block.head) is PlannedFanOut else block.parts
            ahead += parts[::-1]
    return cast("tuple[PlannedStep, ...]", tuple(steps))


def step_reports(run: Run, facts: Facts) -> tuple[StepReport, ...]:
    records = facts.records()
    reports = [
        record.report if (record := records.pop(step.address, None)) else pending(step)
        for step in steps_of_run(run, facts)
    ]
    if not records:
        return tuple(reports)
    # A resumed run may have other items than before. What those left must not drop out of sight.
    blamed = None if run.failure is None else run.failure.step.address
    return (*reports, *(each.report for name, each in records.items() if each.report.outstanding or name == blamed))
