"""Prepares a recorded run to be recovered, resumed, retried or undone."""

import time
from contextlib import ExitStack, suppress
from types import MappingProxyType
from typing import Literal, TypeAlias

from attrs import evolve, field, frozen

from backout._caching.snapshot import snapshot_of
from backout._runs.options import RunOptions
from backout._runs.preparation import Prepared
from backout._store.runs import UNFINISHED
from backout.journal import unreadable
from backout.journal.book import Journal, storage_of
from backout.journal.matching import absent_keys
from backout.journal.recorder import Recorder
from backout.journal.replay import Replay, ScriptDiffers
from backout.journal.sealing import RecordedRun
from backout.journal.summing import moved_last, with_details
from backout.journal.writing import RunWriter
from backout_core.basics.text import quoted
from backout_core.errors import JournalError
from backout_core.machine import State, advance
from backout_core.machine.facts import Answer, Facts, Record
from backout_core.machine.resuming import obstacles
from backout_core.outstanding import worded
from backout_core.plan.plan import AnyPlan
from backout_core.protocol.answers import returned
from backout_core.protocol.effects import Call
from backout_core.protocol.outcomes import Elapsed, Outcome, Restarted, ResumeRequested, RetryRequested, UndoRequested

# "go on" takes a crashed or waiting run from where it was. "resume" also takes a failed one forward again.
Purpose: TypeAlias = Literal["unwind", "go on", "resume", "retry", "undo"]


class UndoneByHand(JournalError):
    """An unfinished run cannot go forward, since it would count on work that is gone."""


@frozen
class Resumption:
    """A replayed run, the outcome that sets it going again, and the masked answers that its values hold."""

    state: State
    outcome: Outcome
    secrets: frozenset[str] = field(repr=False)
    is_only_unwinding: bool


class Claimed:
    """A recorded run that this process holds until `held` is closed.

    Once it is `prepared`, `is_only_unwinding` says that a resume found it crashed while it was stopping.
    """

    def __init__(self, journal: Journal, run_id: str, held: ExitStack, wait: bool = True) -> None:
        storage = storage_of(journal)
        self._store, self._writer = storage.store, RunWriter(storage, run_id)
        held.callback(self._writer.release)
        self._run = RecordedRun(self._writer.claim(wait=wait), journal.codec, self._store.name)
        self._named = f"run {quoted([run_id])}"
        self._recorder: Recorder | None = None
        self.summary, self.reading = self._run.summary, self._run.read()
        self.is_only_unwinding = False

    @property
    def was_cancelled(self) -> bool:
        return self._recorder is not None and self._recorder.was_cancelled

    def note(self, **details: object) -> None:
        """They are stored with the summary's next write."""
        self._writer.summary = with_details(self._writer.summary, **details)

    def save_notes(self) -> None:
        if not self._run.codecs.may_encrypt:  # A note may quote an item's label.
            self._writer.amend([], self._writer.summary)

    def prepared(
        self, today: AnyPlan, purpose: Purpose, options: RunOptions, force: bool, as_if_unwound: bool = False
    ) -> Prepared:
        """`as_if_unwound` is for a preview of what a resume will do once it has finished an unwind."""
        outcome, has_ended = self._first_outcome(purpose), self.summary.status not in UNFINISHED
        # Any other holds its lock, and only finishes what was allowed when it took that.
        is_new_request = has_ended or isinstance(outcome, UndoRequested)
        unless_since = (self.summary.first_turn or self.summary.number) if is_new_request and not force else None
        if is_new_request:
            self._store.require_lock_free(self.summary, unless_since)
        replay = Replay(self._run, self.reading, today)
        state = replay.state(whole=purpose in ("go on", "resume"))
        taken_up = advance(state, outcome)[0]
        going_on = not taken_up.run.halted
        if going_on and not has_ended:
            self._refuse_undone_by_hand(state)
        # One that crashed in an undo or a retry goes on with that, whatever it is taken up for.
        asked = {purpose, *(body["kind"] for body in self.reading.since_rest)}
        _require_data(replay, state, taken_up, retrying=not asked.isdisjoint(("undo", "retry")))
        if going_on:
            state = _with_fresh_cache(replay, state)
        elif as_if_unwound:
            state, outcome = _unwound(state, outcome), ResumeRequested(outcome.at)
        if has_ended and purpose != "retry":
            self.note(retries=0)
        if has_ended and purpose == "resume" and force and self.summary.lock is not None:
            self._writer.summary = moved_last(self._writer.summary, self._store, wholly=not _still_to_undo(state))
            unless_since = self._writer.summary.last_turn  # It would not be the last if another run got in first.
        self.is_only_unwinding = purpose == "resume" and isinstance(outcome, Restarted) and state.run.halted
        self._recorder = Recorder(self._writer, self._run.codecs, unless_since=unless_since)
        flags = {flag.name: flag.default for flag in today.definition.flags} | replay.values["flags"]
        secrets = frozenset(secret for entry in self._run.entries for secret in entry.body.get("masked", ()))
        options = evolve(
            options,
            run_id=self.summary.run_id,
            flags=MappingProxyType(flags),
            cache=self.reading.session["cache"],
            recorder=self._recorder,
            resumption=Resumption(state, outcome, secrets, self.is_only_unwinding),
        )
        return Prepared(state.run.plan, replay.values["input"], options)

    def _first_outcome(self, purpose: Purpose) -> Outcome:
        stage, at, run = self.reading.stage, self.reading.at, self._named
        if stage == "finished":
            return self._for_finished(purpose, at)
        if purpose in ("go on", "resume"):
            return Restarted(True, at, time.time())
        if stage == "waiting":
            if purpose != "undo":
                raise JournalError(f"{run} has not crashed, but is waiting for an approval; resume it, or undo it")
            return UndoRequested(at)
        if purpose != "unwind" and all(body["kind"] != purpose for body in self.reading.since_rest):
            raise JournalError(f"{run} crashed before it was over; recover it first")
        return Restarted(False, at)

    def _for_finished(self, purpose: Purpose, at: float) -> Outcome:
        if purpose == "undo":
            return UndoRequested(at)
        if purpose == "retry":
            return RetryRequested(at)
        if self.summary.status == "success":
            doing = "resume" if purpose == "resume" else "recover"
            raise JournalError(f"{self._named} is over, so there is nothing to {doing}; use undo to back it out")
        if purpose != "resume":
            raise JournalError(
                f"{self._named} is over, so there is nothing to recover; use undo to back it out, resume to take it "
                'forward, or mode="retry" for what is outstanding'
            )
        if blocking := obstacles(self.reading.outstanding):
            raise JournalError(
                f"{self._named} cannot be resumed while {worded(blocking[0])}; retry that with "
                'recover(mode="retry"), or see to it by hand and settle the step'
            )
        return ResumeRequested(at)

    def _refuse_undone_by_hand(self, state: State) -> None:
        settled = state.run.by_hand.copy()
        if undone := [address for address, record in settled.items() if record and record.fate == "undone by hand"]:
            remedy = "undo" if self.summary.status == "waiting" else "unwind"
            raise UndoneByHand(
                f"{quoted(undone)} was undone by hand, so the run cannot go forward; {remedy} it instead"
            )


def _unwound(state: State, first: Outcome) -> State:
    """As it will be if all that is still to be called goes well."""
    state = advance(state, first)[0]
    while not state.finished:
        effect = next(iter(state.branches.values())).state.effect
        over = (
            returned(effect, effect.terms.assumed, first.at) if isinstance(effect, Call) else Elapsed(effect, first.at)
        )
        state = advance(state, over)[0]
    return state


def _with_fresh_cache(replay: Replay, state: State) -> State:
    """Entries that the run had not reached may have expired or been evicted since, so they are read again."""
    if not (slots := state.run.plan.slots):
        return state
    facts = Facts(state.history)
    paths = [*state.branches, *(record.step.path for record in facts.records().values())]
    paths += [answer.ticket[1] for answer in facts.of(Answer)]
    reached = {path[:level] for path in paths for level in range(len(path) + 1)}
    ahead = {name: slot for name, slot in slots.items() if slot.path not in reached}
    if ahead:
        kept = {name: entry for name, entry in replay.cache.items() if name not in ahead}
        with suppress(ScriptDiffers):  # It had looked at one, and was stopped before anything showed that.
            return replay.state(True, kept | dict(snapshot_of(ahead.values(), state.run.plan.snapshot.mode).entries))
    return state


def _still_to_undo(state: State) -> list[Record]:
    standing = (record for record in Facts(state.history).records().values() if record.fate == "standing")
    return [record for record in standing if record.step.spec.rollback or record.step.spec.teardown]


def _require_data(replay: Replay, state: State, taken_up: State, retrying: bool) -> None:
    due, records = _still_to_undo(state), Facts(state.history).records().values() if retrying else ()
    cleans_up = any(record.report.cleanup_error is not None for record in records)
    if not taken_up.run.halted or cleans_up or unreadable.is_context_still_read(state):
        unreadable.require_context(taken_up)
    unreadable.require_data_for(due, state)
    if problem := absent_keys(due, replay.reading):
        raise replay.differs(problem)
