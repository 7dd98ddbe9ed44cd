"""What a branch does with the context as it enters and leaves phases, mounts and groups."""

from math import inf
from operator import itemgetter

from backout_core.basics.chain import oldest_first
from backout_core.context_map import ContextMap, changes_since, marked, merged, written_since
from backout_core.events import Event, FanOutStarted, PhaseStarted
from backout_core.machine import settling
from backout_core.machine.run import Failure, Run
from backout_core.machine.state import Forward, Group, InBlock, Progress, new_group, new_in_block
from backout_core.machine.states import Caching, Done, new_done
from backout_core.plan.planned import (
    Block,
    Part,
    PlannedFanOut,
    PlannedMount,
    PlannedPhase,
    PlannedStep,
    first_step,
    steps_of,
    subject_of,
)
from backout_core.results import StepReport
from backout_core.unknown import OTHER_KEYS, PartlyKnown, PartlyKnownItems, is_unknown, with_unknown_keys


def entered(block: Block, input: object, ctx: ContextMap, host: Forward, position: int) -> InBlock | Group:
    head = block.head
    if type(head) is PlannedFanOut:
        return new_group(block, input, marked(ctx), host, position, head.spec.at_once, head.spec.provides is not None)
    if type(head) is PlannedPhase and head.spec.parallel:
        return new_group(block, input, marked(ctx), host, position, inf, True)
    keeps_track = head.slot is not None if type(head) is PlannedPhase else head.spec.provides is not None
    return new_in_block(block, input, marked(ctx) if keeps_track else ctx, host, position)


def opening_events(block: Block) -> list[Event]:
    head = block.head
    if isinstance(head, PlannedFanOut):
        items = tuple(subject_of(part).name for part in block.parts)
        return [FanOutStarted(head.name, items, tuple(map(pending, steps_of(block))), head.spec.at_once)]
    return [PhaseStarted(head.name, head.origin.item)] if isinstance(head, PlannedPhase) else []


def pending(step: PlannedStep) -> StepReport:
    return StepReport(step.phase, step.name, "pending", item=step.item)


def stopped_before(part: Part, run: Run) -> list[Failure]:
    """A cancellation fails the run at the first step that a group did not get to."""
    step = first_step(part)
    return [] if step is None else [Failure(run.cancellation(), step)]


def left(block: Block, entered: ContextMap, ctx: ContextMap, run: Run) -> Caching | Done:
    """How the host goes on. A phase is cached only if all its steps got through."""
    head = block.head
    if type(head) is PlannedMount and head.spec.provides is not None:
        return Done(merged(entered, {head.spec.provides: _provided(ctx, entered, run)}))
    if type(head) is PlannedPhase and head.slot is not None and run.failure is None and run.fault is None:
        last = block.parts[-1]
        assert isinstance(last, PlannedStep)
        return settling.stored(head, last, written_since(ctx, entered), ctx, run)
    return new_done(ctx)


def joined(progress: Progress, run: Run) -> Caching | Done:
    """What the branches of a group wrote, in declared order."""
    group = progress.group
    head, ctx = group.block.head, group.ctx
    if not isinstance(head, PlannedFanOut):
        for _, own in sorted(oldest_first(progress.ended), key=itemgetter(0)):
            changes = changes_since(own, group.ctx)
            if OTHER_KEYS in changes:
                changes |= with_unknown_keys(ctx, changes[OTHER_KEYS])
            ctx = merged(ctx, changes)
    elif head.spec.provides is not None:
        ended = dict(oldest_first(progress.ended))
        items = [_provided(ended.get(index, ctx), ctx, run) for index in range(len(group.block.parts))]
        ctx = merged(ctx, {head.spec.provides: _as_far_as_known(items, group.block) if run.settings.dry_run else items})
    return left(group.block, group.ctx, ctx, run)


def _provided(ctx: ContextMap, entered: ContextMap, run: Run) -> dict[object, object]:
    written = written_since(ctx, entered)
    return PartlyKnown(written) if run.settings.dry_run and any(map(is_unknown, written.values())) else written


def _as_far_as_known(items: list[dict[object, object]], fan_out: Block) -> object:
    """Where an item stands in for any number, not even the length of the list is known."""
    for part in fan_out.parts[:1]:
        if isinstance(item := subject_of(part), PlannedMount) and item.origin.items[-1].stands_in:
            return item.input
    return PartlyKnownItems(items) if any(map(is_unknown, items)) else items
