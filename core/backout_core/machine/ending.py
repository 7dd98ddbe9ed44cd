"""The result of a run, derived from its history."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from attrs import evolve, frozen

from backout_core.chain import Chain, newest_first, oldest_first
from backout_core.errors import ends_run
from backout_core.machine.facts import Detached, Fact, HandBack, LateError, Remark, Settled, Undone, UnwindBegan
from backout_core.machine.settling import report_of
from backout_core.machine.state import Run, State
from backout_core.notices import Notice
from backout_core.results import Failed, RollbackReport, RunResult, StepRef, StepReport, Succeeded
from backout_core.text import describe, quoted
from backout_core.unknown import presentable


@frozen
class Ending:
    """A result, and what is still to be done to exceptions: notes to add, causes to set, and one to raise."""

    result: RunResult[Any]
    remarks: tuple[Remark, ...]
    causes: tuple[tuple[BaseException, BaseException], ...]
    raises: BaseException | None


def ending(state: State) -> Ending:
    """How a finished run ended."""
    run, failure = state.run, state.run.failure
    facts = [fact for fact in oldest_first(state.history) if not isinstance(fact, tuple)]
    ctx = presentable(state.ctx.copy()) if run.settings.dry_run else state.ctx.copy()
    common: dict[str, Any] = {
        "run_id": run.settings.run_id,
        "duration": run.duration,
        "steps": step_reports(run, state.history),
        "warnings": tuple(dict.fromkeys(fact for fact in facts if isinstance(fact, Notice))),
        "dry_run": run.settings.dry_run,
        "ctx": ctx,
    }
    remarks = [fact for fact in facts if isinstance(fact, Remark)]
    raises = next((fact.error for fact in facts if isinstance(fact, HandBack)), None)
    if failure is None:
        return Ending(Succeeded(**common), tuple(remarks), tuple(_late_causes(facts)), raises)
    result = Failed(
        status="aborted" if ends_run(failure.error) else "failed",
        error=failure.error,
        failed_at=failure.step.ref,
        rollbacks=tuple(
            RollbackReport(step.phase, step.name, error is None, error) for step, error in _latest_undos(state.history)
        ),
        owed=owed_undos(run, state.history),
        left=run.left,
        **common,
    )
    if failure.escaping:
        completed = [f"{step.phase}::{step.name}" for step in result.steps if step.status == "success"]
        listed = ", ".join(f'"{address}"' for address in completed) or "none"
        remarks.append(Remark(failure.error, f"backout undid nothing. Completed steps left in place: {listed}"))
        raises = failure.error if raises is None else raises
    return Ending(result, tuple(remarks), tuple(_late_causes(facts)), raises)


def step_reports(run: Run, history: "Chain[Fact]") -> tuple[StepReport, ...]:
    steps = run.plan.steps
    reports: list[Any] = [None] * len(steps)
    undone: dict[int, BaseException | None] = {}
    for fact in newest_first(history):
        if isinstance(fact, Settled):
            index = fact.step.index
            reports[index] = report_of(fact) if index not in undone else _after_undo(report_of(fact), undone[index])
            if index in run.by_hand:
                report = reports[index] if fact.undo_ctx is None else _after_undo(reports[index], None)
                reports[index] = evolve(report, in_doubt=False)
        elif isinstance(fact, Undone):
            undone.setdefault(fact.step.index, fact.error)
    return tuple(
        report or StepReport(step.phase, step.name, "pending") for report, step in zip(reports, steps, strict=True)
    )


def owed_undos(run: Run, history: "Chain[Fact]") -> tuple[StepRef, ...]:
    over = run.by_hand | {fact.step.index for fact in _latest_undos(history)}
    return tuple(chore.step.ref for chore in run.chores if isinstance(chore, Settled) and chore.step.index not in over)


def loose_ends(result: RunResult[Any]) -> list[str]:
    """What a person must still see to, a sentence each."""
    ends = []
    if isinstance(result, Failed):
        ends += [
            f'the rollback of "{undo}" failed: {describe(undo.error)}'
            for undo in result.rollbacks
            if undo.error is not None
        ]
        ends += [f"rollbacks still owed: {quoted(map(str, result.owed))}"] if result.owed else []
    doubtful = [f"{step.phase}::{step.name}" for step in result.steps if step.in_doubt]
    return ends + ([f"steps in doubt: {quoted(doubtful)}"] if doubtful else [])


def _after_undo(report: StepReport, error: BaseException | None) -> StepReport:
    status: Any = "rolled-back" if error is None else "rollback-failed"
    return StepReport(report.phase, report.name, status, report.attempts, report.duration, error, report.in_doubt)


def _latest_undos(history: "Chain[Fact]") -> list[Undone]:
    """The undos of the latest unwind, in order. Undoing a finished run begins another."""
    latest = takewhile(lambda fact: not isinstance(fact, UnwindBegan), newest_first(history))
    return [fact for fact in latest if isinstance(fact, Undone)][::-1]


def _late_causes(facts: Sequence[Fact]) -> Iterator[tuple[BaseException, BaseException]]:
    given = {fact.ticket: fact.error for fact in facts if isinstance(fact, Detached)}
    for fact in facts:
        if isinstance(fact, LateError) and fact.ticket in given:
            yield given[fact.ticket], fact.error
