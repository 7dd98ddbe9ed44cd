"""An output that cannot be restored is passed over, unless something that is still to be called could want it."""

from collections.abc import Collection

from backout._calls.calling import Lost
from backout_core.errors import JournalError
from backout_core.machine import State, resuming
from backout_core.machine.facts import RESUME, Facts, Record
from backout_core.protocol.effects import Call


def require_context(state: State) -> None:
    for record in resuming.current(state.history, state.run.kept).values():
        if error := _error_of(record):
            raise error


def require_data_for(due: Collection[Record], state: State) -> None:
    """For undos: each one's own output, and those that its keys may have come from when its step completed."""
    for record in due:
        if error := _error_of(record):
            raise error
    keyed = {id(record.ctx) for record in due if record.step.spec.rollback_keys}
    unreadable: dict[str, tuple[Record, JournalError]] = {}
    current = resuming.current(state.history, state.run.kept)
    since_resume = set(map(id, Facts(state.history, since=RESUME).of(Record)))
    for record in Facts(state.history).of(Record):
        step = record.step
        if id(record.ctx) in keyed and step.spec.rollback_keys:
            keyed.remove(id(record.ctx))  # Later records of the step share it.
            for source, error in unreadable.values():
                if id(record) in since_resume and source.step.address not in current:
                    continue
                # A mapping could hold any key, and a mount may have put it under another.
                provides, is_mounted = source.step.spec.provides, source.step.origin.path != ()
                if source.step.path < step.path and (is_mounted or provides in (None, *step.spec.rollback_keys)):
                    raise error
        if error := _error_of(record):
            unreadable[step.address] = record, error
        else:
            unreadable.pop(step.address, None)


def is_context_still_read(state: State) -> bool:
    """A cleanup is given the whole context, and a phase's cache entry is made from it."""
    for call in state.awaited.values():
        if isinstance(call, Call):
            cleans_up = call.terms.takes in ("try", "cleanup") and call.step.spec.cleanup
            if call.terms.takes == "store" or (cleans_up and call.subject.address not in state.run.by_hand):
                return True
    return False


def _error_of(record: Record) -> JournalError | None:
    return record.output.error if isinstance(record.output, Lost) else None
