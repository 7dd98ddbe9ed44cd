"""What an unwind has to do, and what it leaves."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import evolve

from backout_core import outstanding
from backout_core.cache import CacheMode
from backout_core.machine.facts import Facts, Record, SlotChanged
from backout_core.machine.run import Run
from backout_core.machine.state import CleanAgain, Evict, Task
from backout_core.notices import Notice
from backout_core.plan.order import Landmarks
from backout_core.plan.planned import PlannedStep, Slot
from backout_core.plan.unwind import divide
from backout_core.results import LeftStep, StepRef
from backout_core.tree.specs import Scope


def undos(
    records: Mapping[str, Record], scope: Scope, failed: PlannedStep, run: Run
) -> tuple[tuple[Task, ...], tuple[LeftStep, ...]]:
    """The tasks that undo what stands, and the steps that stay in place."""
    standing, cached, no_return = list[PlannedStep](), list[PlannedStep](), list[PlannedStep]()
    for record in records.values():
        step = record.step
        # Those undone by hand are counted in, so that their cache entries are seen to.
        if record.fate in ("standing", "undone by hand") or (record.fate == "unchanged" and step.spec.irreversible):
            standing.append(step)
        elif record.report.status == "cached":
            cached.append(step)
        if is_point_of_no_return(record):
            no_return.append(step)
    undo, left = divide(scope, failed, standing, cached, Landmarks(no_return))
    due = [records[step.address] for step in undo]
    if (
        run.stage != "unwinding"
    ):  # A teardown that failed when its script ended has had its turn, until one is asked for.
        due = [record for record in due if not (record.report.outstanding and outstanding.is_undo_due(record.report))]
    return tuple(_with_evictions(due) if run.settings.write_cache and run.plan.has_cache else due), left


def is_point_of_no_return(record: Record) -> bool:
    return record.step.spec.irreversible and (record.fate in ("standing", "unchanged") or record.report.in_doubt)


def retries(records: Iterable[Record], run: Run, with_undos: bool) -> tuple[Task, ...]:
    """The tasks for the cleanups that failed and, `with_undos`, for the undos that failed or are owed."""
    tasks: list[Task] = []
    for record in sorted(records, key=lambda record: record.step.path, reverse=True):
        if record.report.cleanup_error is not None:
            tasks.append(CleanAgain(record))
        elif with_undos and outstanding.is_undo_due(record.report):
            tasks += _with_evictions([record]) if run.settings.write_cache else [record]
    return tuple(tasks)


def owed(tasks: Iterable[Task], records: Mapping[str, Record]) -> list[Record]:
    """New records for the undos among the tasks that were abandoned."""
    latest = [records[task.step.address] for task in tasks if isinstance(task, Record)]
    return [evolve(record, report=outstanding.owing(record.report)) for record in latest if record.fate == "standing"]


def rollbacks_in(tasks: Iterable[Task], run: Run) -> tuple[StepRef, ...]:
    due = (run.by_hand.get(task.step.address) or task for task in tasks if isinstance(task, Record))
    return tuple(record.step.ref for record in due if record.step.spec.rollback and record.fate == "standing")


def surviving_entries(tasks: Sequence[Task], facts: Facts, run: Run) -> Iterator[Notice]:
    # A plan made for a run that writes may be given to one that does not, which reads only what it counts on.
    mode = run.plan.snapshot.mode
    mode = "off" if mode == "on" and not run.settings.write_cache else mode
    changed, warned = {fact.slot: fact.filled for fact in facts.of(SlotChanged)}, set[str]()
    # An owed undo counts too: it is to be done later, and may be half done already.
    for step in (task.step for task in tasks if isinstance(task, Record) and task.step.spec.rollback):
        for slot in (step.slot, step.within.slot):
            if slot and slot.name not in warned and changed.get(slot.name, _may_be_filled(slot, mode)):
                warned.add(slot.name)
                yield Notice(
                    "cache-outlived-rollback",
                    f'an entry in cache slot "{slot.name}" outlives the rollback of step "{step.address}", '
                    "so the next run would skip work that was undone",
                    'run once with cache="refresh", and pass evict_on_rollback=True to its Cache',
                )


def _with_evictions(records: Iterable[Record]) -> Iterator[Task]:
    evicted: set[str] = set()
    for record in records:
        step = record.step
        if step.slot is not None or step.within.slot is not None:
            for subject in (step.within, step) if step.spec.rollback else ():
                if subject.slot and subject.slot.use.evict_on_rollback and subject.address not in evicted:
                    evicted.add(subject.address)
                    yield Evict(subject, step)
        yield record


def _may_be_filled(slot: Slot, mode: CacheMode) -> bool:
    """With the cache off it was not read, and only someone who counts on an eviction needs telling."""
    return slot.entry is not None or mode == "refresh" or (mode == "off" and slot.use.evict_on_rollback)
