"""How a step ends, and what that does to the context."""

from collections.abc import Mapping
from typing import Any

from backout_core.chain import oldest_first
from backout_core.context_map import EMPTY, ContextMap, context_of, merged, without
from backout_core.declarations import StepSpec
from backout_core.effects import Call
from backout_core.events import StepFinished
from backout_core.lane import Lane
from backout_core.machine.facts import Deferred, Settled
from backout_core.machine.state import OpenPhase
from backout_core.machine.turn import Turn
from backout_core.planned import PlannedStep
from backout_core.results import StepReport, StepStatus
from backout_core.step import Unchanged
from backout_core.unknown import OTHER_KEYS, Unknown


def complete(turn: Turn, lane: Lane, output: object) -> None:
    """The step's handler returned."""
    step, input, _, attempt, started, _, memo = lane
    changed = True
    if isinstance(output, Unchanged):
        output, changed = output.value, False
    ctx = contribute(turn, lane, output)
    undo_ctx = None
    if changed:
        keys = step.spec.rollback_keys
        undo_ctx = context_of({key: ctx[key] for key in keys if key in ctx}) if keys else EMPTY
    settle(turn, Settled(step, "success", attempt, turn.now - started, input, output, undo_ctx, memo))
    if step.slot is not None:
        store(turn, lane, output)


def spare(turn: Turn, lane: Lane, status: StepStatus, output: object = None) -> None:
    """The step was skipped, or served from cache."""
    contribute(turn, lane, output, has_output=status == "cached")
    settle(turn, without_work(lane, status))


def fail_step(turn: Turn, lane: Lane, error: BaseException, escaping: bool = False) -> None:
    lane = lane.noting(error=error)
    step = turn.first_step(lane)
    turn.fail(error, step, escaping)
    settle(turn, Settled(step, "failed", lane.attempt, turn.now - lane.started, None, None, None, lane.memo))


def without_work(lane: Lane, status: StepStatus) -> Settled:
    return Settled(lane.subject, status, 0, 0.0, None, None, None, lane.memo)


def settle(turn: Turn, settled: Settled) -> None:
    turn.history = (settled, turn.history)
    if turn.run.settings.observed:
        turn.events.append(StepFinished(report_of(settled)))


def report_of(settled: Settled) -> StepReport:
    step, status, attempts, duration, _, _, _, memo = settled
    error = memo.error if status == "failed" else None
    return StepReport(step.phase, step.name, status, attempts, duration, error, memo.in_doubt, memo.cleanup_error)


def store(turn: Turn, lane: Lane, value: object) -> None:
    """Write the cache slot of the lane's step or phase."""
    if turn.run.settings.write_cache and not lane.memo.uncacheable and not turn.run.abandoned:
        turn.issue(Call("store", lane._replace(value=value)))


def contribute(turn: Turn, lane: Lane, output: object, has_output: bool = True) -> ContextMap:
    """Apply a step's cleans and output. Returns the context as that step leaves it."""
    step: PlannedStep = lane.subject
    try:
        writes = _writes(step.spec, output) if has_output else {}
        ctx = _applied(lane.ctx, step.spec, writes)
    except Exception as error:  # A mapping that cannot be read must not cost its step the undo.
        turn.fail(error, step)
        return lane.ctx
    if step.within.spec.parallel:
        turn.record(Deferred(step, {**writes}))
    else:
        turn.ctx = ctx
    return ctx


def join(turn: Turn, phase: OpenPhase) -> None:
    """Apply what the steps of a parallel phase put off, in declared order."""
    deferred = [fact for fact in oldest_first(turn.history, phase.history) if isinstance(fact, Deferred)]
    for fact in sorted(deferred, key=lambda fact: fact.step.index):
        turn.ctx = _applied(turn.ctx, fact.step.spec, fact.writes)


def _writes(spec: StepSpec, output: object) -> Mapping[Any, Any]:
    if spec.provides is not None:
        return {} if spec.provides is False else {spec.provides: output}
    if isinstance(output, dict | Mapping):
        return output
    return {OTHER_KEYS: output} if isinstance(output, Unknown) else {}


def _applied(ctx: ContextMap, spec: StepSpec, writes: Mapping[Any, Any]) -> ContextMap:
    return merged(without(ctx, spec.clean) if spec.clean else ctx, writes)
