"""What a failed run keeps when it goes forward again. It starts from the top, and passes through what it keeps."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from backout_core.basics.text import describe
from backout_core.machine.facts import RESUME, Answer, Expanded, Facts, History, Past, Record
from backout_core.machine.run import Kept, Run
from backout_core.notices import Notice
from backout_core.plan.order import Landmarks
from backout_core.plan.planned import Block, PlannedMount, PlannedStep, subject_of
from backout_core.results import Outstanding


def obstacles(outstanding: Iterable[Outstanding]) -> list[Outstanding]:
    """What must be dealt with first. A step in doubt is tried again under the same key."""
    return [item for item in outstanding if item.kind != "in-doubt"]


def reopened(records: Collection[Record], stopped_at: PlannedStep, was_undone: bool, kept: Kept) -> list[Notice]:
    """Whoever answers may think that the run still waits, and not know that it was turned down or backed out."""
    asked = [record for record in records if record.step.spec.approval and record.report.attempts]
    despite = [
        (each.step, f"it had failed: {describe(error)}") for each in asked if (error := each.report.error) is not None
    ]
    if was_undone and not despite:
        steps = [stopped_at, *(record.step for record in asked)]
        again = [step for step in steps if step.spec.approval and step.address not in kept.records]
        despite = [(step, "the run was undone on request") for step in again[:1]]
    remedy = "undo the run if that was meant to be final"
    return [
        Notice("approval-reopened", f'approval "{step.address}" is asked anew, though {why}', remedy)
        for step, why in despite
    ]


def with_inherited_keys(items: Iterable[Block], kept: Kept) -> list[Notice]:
    """An item that is known only by its position has the addresses, and so the keys, of the last one to stand there."""
    for item in (block.head for block in items):
        assert isinstance(item, PlannedMount)
        if item.name in kept.items_by_position and not _is_same(kept.items_by_position[item.name], item.input):
            message = (
                f'"{item.name}" is another item than before the resume, but has the idempotency keys which that one '
                "used, so the other side may take its work for a repeat"
            )
            return [Notice("key-by-position", message, "check that item and those after it, and give for_each a label")]
    return []


def kept(history: History, run: Run) -> Kept:
    everything, latest, earlier = Facts(history).records(), Facts(history, since=RESUME), run.kept or Kept()
    records = current(history, run.kept)
    starts = [record.step for record in records.values() if _is_a_start(record)]
    # A step that the last resume only passed by, or ran for its teardown's sake, does not take the run back to it.
    kept_before = Landmarks(record.step for record in earlier.records.values())
    if run.failure is not None and run.failure.step.address not in records and not kept_before.follow(run.failure.step):
        starts.append(run.failure.step)
    redone = Landmarks(step for step in starts if not (step.spec.teardown and kept_before.follow(step)))
    keep = {address: record for address, record in records.items() if _is_kept(record, redone)}
    keeping = Landmarks(record.step for record in keep.values())
    answers = {**earlier.answers, **{(answer.ticket, answer.address): answer for answer in latest.of(Answer)}}
    return Kept(
        keep,
        {key: known for key, known in answers.items() if keeping.within(key[0][1]) or not redone.precede(key[0][1])},
        {address: past_after(record) for address, record in everything.items() if address not in keep},
        keeping,
        items_by_position=_items_by_position(history, everything.values()),
    )


def current(history: History, kept: Kept | None) -> dict[str, Record]:
    """The latest records, less those from before a resume that it did not keep: their steps are to be done again."""
    records = Facts(history).records()
    if kept is None:
        return records
    return {
        address: records[address] for address in {**kept.records, **_made_since(Facts(history, since=RESUME), kept)}
    }


def _made_since(latest: Facts, kept: Kept) -> dict[str, Record]:
    """Settling a step does not make its old record a new one."""
    return {address: record for address, record in latest.records().items() if record is not kept.settled.get(address)}


def _is_a_start(record: Record) -> bool:
    """Whether its branch goes on from this step at the latest."""
    return record.fate == "failed" or (record.fate in ("undone", "undone by hand") and not record.step.spec.teardown)


def _is_kept(record: Record, redone: Landmarks) -> bool:
    step = record.step
    if step.spec.irreversible and record.fate in ("standing", "unchanged"):
        return True
    if record.fate == "standing" and step.spec.rollback:  # Repeated, its first work would never be undone.
        return True
    if record.fate == "released":  # Needed again only if its script has something left to do.
        return not (redone.within(step.origin.path) or redone.precede(step.path))
    return record.fate in ("standing", "unchanged", "passed over") and not redone.precede(step.path)


def past_after(record: Record) -> Past:
    """The step has all its attempts anew, and a new key if its work was taken away."""
    past = record.past
    if record.fate in ("undone", "undone by hand", "released"):
        return Past(past.error if past.in_doubt else None, in_doubt=past.in_doubt, key_number=past.key_number + 1)
    return Past(
        past.error, in_doubt=past.in_doubt, key_number=past.key_number, key_spent=past.key_spent, nested=past.nested
    )


def _items_by_position(history: History, records: Iterable[Record]) -> dict[str, object]:
    """Those whose steps have used keys that are not to be renewed."""
    names = {
        item.name
        for record in records
        if record.report.attempts and past_after(record).key_number == record.past.key_number
        for item in record.step.origin.items
        if item.numbered
    }
    items = (subject_of(part) for fact in Facts(history).of(Expanded) for part in fact.block.parts)
    return {item.name: item.input for item in items if isinstance(item, PlannedMount) and item.name in names}


def _is_same(then: object, now: object) -> bool:
    with suppress(Exception):  # Some values, such as arrays, cannot say.
        return bool(then == now)
    return False
