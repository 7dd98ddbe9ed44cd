"""Bringing the machine back to where a recorded run left it, by telling it the same outcomes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import evolve

from backout._calls.calling import Lost
from backout._store.runs import Entry
from backout._values.errors import PackedError
from backout.journal.entries import intents_of, outcome_of, recorded_error
from backout.journal.matching import as_recorded, difference
from backout.journal.reading import Reading
from backout.journal.sealing import RecordedRun
from backout_core import machine
from backout_core.basics.text import quoted
from backout_core.cache import WRITING_MODES, CacheEntry, CacheSnapshot
from backout_core.errors import JournalError
from backout_core.machine import Settings, State
from backout_core.plan.plan import AnyPlan
from backout_core.protocol.effects import Call, Effect, Wait


class ScriptDiffers(JournalError):
    """The script is not the one that the run recorded. Another version of it may be."""


class Replay:
    """A recorded run and a script that fits it."""

    def __init__(self, run: RecordedRun, reading: Reading, today: AnyPlan) -> None:
        self._run_id, self._entries, self._codecs, self._today = run.summary.run_id, run.entries, run.codecs, today
        self.reading = reading
        if today.name != reading.session["script"]:
            raise self.differs(f"it is a run of {quoted([reading.session['script']])}, not {quoted([today.name])}")
        self.values: dict[str, Any] = run.codecs.decoded(reading.session_entry.value, "the input")
        self.cache = {slot: CacheEntry(*fields) for slot, fields in self.values["cache"].items()}
        if problem := difference(today, reading, self.values):
            raise self.differs(problem)
        if gone := self.values["flags"].keys() - set(today.tree.script.flags):
            raise self.differs(f"it had the flag {quoted(sorted(gone))}, which the script no longer defines")

    def state(
        self,
        whole: bool,
        cache: Mapping[str, CacheEntry] | None = None,
        error_from: Callable[[PackedError], BaseException] = recorded_error,
    ) -> State:
        """`whole` is whether the steps that were added since are to be part of it."""
        mode = self.reading.session["cache"]
        snapshot = CacheSnapshot(self.cache if cache is None else cache, mode)
        plan = as_recorded(self._today, self.reading, self.values, whole, snapshot)
        settings = Settings(self._run_id, write_cache=mode in WRITING_MODES, observed=False)
        issued: dict[tuple[Any, ...], Call | Wait] = {}
        state: State | None = None
        for entry in self._entries:
            body = entry.body
            if body["kind"] == "session":
                settings = evolve(settings, width=body["width"] or float("inf"))
                state = state and state.under(settings)
                continue
            if state is None:
                state, effects, _ = machine.start(plan, self.values["input"], settings, body["reason"])
            else:
                # A call holds a context, so it is let go once nothing more can be heard of it.
                find = issued.pop if body["kind"] == "returned" else issued.get
                effect = find(tuple(body.get("effect", ())), None)
                state, effects, _ = machine.advance(
                    state, outcome_of(body, effect, self._value(entry, effect), error_from)
                )
            issued |= self._followed(body, effects)
        assert state is not None
        return state

    def differs(self, problem: str) -> ScriptDiffers:
        return ScriptDiffers(
            f"the script differs from run {quoted([self._run_id])}: {problem}. Nothing was touched; "
            "use the steps as they were when the run began (their functions' bodies may change)"
        )

    def _value(self, entry: Entry, effect: Call | Wait | None) -> object:
        if not isinstance(effect, Call):
            return None
        if entry.body.get("lost"):  # The run was failing from then on, so nothing went by it.
            return {"items": [], "entry": None}.get(effect.terms.gives, Lost())
        try:
            return self._codecs.decoded(entry.value, f'what the {effect.role} of "{effect.subject.address}" returned')
        except JournalError as error:
            if not effect.terms.is_try:
                raise
            return Lost(error)

    def _followed(self, body: Mapping[str, Any], effects: Sequence[Effect]) -> dict[tuple[Any, ...], Call | Wait]:
        intents, recorded = intents_of(effects), body.get("intents", [])
        if intents != recorded:
            after = f"after {_worded([body['effect']])}" if "effect" in body else "at one point"
            raise self.differs(
                f"{after} it went on to {_worded(recorded)}, where the script goes on to {_worded(intents)}"
            )
        awaited = [effect for effect in effects if isinstance(effect, Call | Wait)]
        return dict(zip(map(tuple, intents), awaited, strict=True))


def _worded(intents: Sequence[Sequence[Any]]) -> str:
    return " and ".join(f'the {role} of "{address}" (try {attempt})' for role, address, attempt in intents) or "nothing"
