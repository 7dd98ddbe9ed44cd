"""Where a run stands, read from its entries without its script. The reports in them are the machine's own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from attrs import define, evolve, field

from backout._store.runs import Entry
from backout.journal.entries import Body, as_error, report_from
from backout.journal.records import StepRecord
from backout_core import outstanding
from backout_core.protocol.roles import TERMS, Terms
from backout_core.results import Outstanding, StepReport
from backout_core.tree.lines import Line, steps_in
from backout_core.tree.specs import item_name

_TERMS: dict[str, Terms] = {str(role): terms for role, terms in TERMS.items()}
_UNDOING = ("rollback", "teardown", "rollback_retry", "rollback_retry_if", "rollback_delay")
_TIDYING = {*_UNDOING, *(role for role, terms in _TERMS.items() if terms.tidies)}
_STAND_IN = f"{item_name('')} / "


@define
class StepSeen:
    """`line` is the step's in the tree. `in_flight` is the role of the call that has not been heard from."""

    report: StepReport
    line: Line = field(factory=dict)
    in_flight: str | None = None
    by_hand: bool = False
    started_at: float | None = None
    ended_at: float | None = None

    @property
    def address(self) -> str:
        return f"{self.report.phase}::{self.report.name}"

    @property
    def is_undo_in_flight(self) -> bool:
        return self.in_flight in _UNDOING

    @property
    def was_reached(self) -> bool:
        return self.report.status != "pending" or self.in_flight is not None or self.report.attempts > 0


class CutOff(NamedTuple):
    """A call that was in flight at a crash, and how many processes have died at that place, this one included."""

    role: str
    address: str
    tidying: bool
    crashes: int


class Reading:
    """With `crashed`, whatever was in flight is taken to have been cut off."""

    def __init__(self, entries: Sequence[Entry], crashed: bool) -> None:
        self.session_entry = next(entry for entry in reversed(entries) if entry.body["kind"] == "session")
        self.session = self.session_entry.body
        self.lines: dict[int, Line] = _lines(self.session)
        self.stage, self.at, self.waiting = "running", 0.0, set[str]()
        self.cut_off: list[CutOff] = []
        self.since_rest: list[Body] = []  # What has happened since the run last ended or waited.
        self._steps: dict[str, StepSeen] = {}
        self._order: list[str] = []
        self._items: dict[str, list[str]] = {}
        self._lines_then: dict[int, Line] = {}
        self._in_flight: dict[str, str] = {}  # Of phases, mounts and fan-outs too.
        self._failed: set[str] = set()  # Since the run last began to go forward.
        self._crashes: Counter[tuple[str, bool]] = Counter()
        for body, _ in entries:
            self.take(body)
        if crashed:
            self.cut_off = self._count_crash()
            self._put_in_doubt()

    @property
    def steps(self) -> list[StepSeen]:
        """In declared order. Last come those of items that a resumed run no longer has, if they still matter."""
        listed: dict[str, StepSeen] = {}
        ahead, opened = self._order[::-1], set[str]()
        while ahead:
            address = ahead.pop()
            fan_out, stands_in, _ = address.partition(_STAND_IN)
            if not stands_in or fan_out not in self._items:
                listed[address] = self._steps[address]
            elif fan_out not in opened:
                opened.add(fan_out)
                ahead += reversed(self._items[fan_out])
        rest = (step for address, step in self._steps.items() if address not in listed)
        return [*listed.values(), *(step for step in rest if step.report.outstanding or step.address in self._failed)]

    @property
    def outstanding(self) -> tuple[Outstanding, ...]:
        return tuple(item for step in self.steps for item in step.report.outstanding)

    def record_of(self, step: StepSeen) -> StepRecord:
        report = step.report
        return StepRecord(
            report.phase,
            report.name,
            report.status,
            report.attempts,
            None if report.error is None else str(report.error),
            report.in_doubt,
            None if report.cleanup_error is None else str(report.cleanup_error),
            any(item.kind == "undo-owed" for item in outstanding.own(report)),
            step.in_flight,
            step.by_hand,
            step.address in self.waiting,
            time_of(step.started_at),
            time_of(step.ended_at),
        )

    def take(self, body: Body) -> None:
        kind, self.at = body["kind"], body["at"]
        self.since_rest.append(body)
        if kind == "session":
            self._lines_then = self.lines if body is self.session else _lines(body)
            self._order = list(self._declared(body["steps"]))
        elif kind == "settled":
            self._note_call(body["step"], None)
            for step in self._known(body["step"]):
                step.report = outstanding.by_hand(step.report, body["undone"], "teardown" in step.line)
                step.by_hand = True
        else:
            self._take_outcome(body)
            self._take_intents(body)

    def _take_outcome(self, body: Body) -> None:
        if body["kind"] == "resume":
            self._failed.clear()
        elif body["kind"] == "restarted":
            self._count_crash()
            for address in [*self._in_flight]:  # What the run still wants is among this entry's intents.
                self._note_call(address, None)
        for fan_out, rows in body.get("expanded", ()):
            self._items[fan_out] = list(self._declared(rows))
        if "effect" in body and body["kind"] != "overdue":
            role, address, attempt = body["effect"]
            self._note_call(address, None)
            if body["kind"] == "withheld" and role in _TERMS and _TERMS[role].opens and _TERMS[role].is_try:
                for step in self._known(address):
                    step.report = evolve(step.report, attempts=attempt - 1)
        for report in (*map(report_from, body.get("reports", ())), *self._reports_of_format_1(body)):
            step = self._steps.setdefault(f"{report.phase}::{report.name}", StepSeen(report))
            step.report, step.ended_at = report, step.ended_at or body.get("clock")
            self._note_call(step.address, None)
            if report.status == "failed":
                self._failed.add(step.address)

    def _take_intents(self, body: Body) -> None:
        for role, address, attempt in body["intents"]:
            self._note_call(address, role)
            for step in self._known(address):
                step.by_hand = False
                if role in _TERMS and (_TERMS[role].is_try or role == "approval"):
                    # A resumed run tries a step anew, and what it was before is over.
                    attempts = attempt if _TERMS[role].is_try else 0
                    step.report = evolve(step.report, status="pending", error=None, attempts=attempts)
                    if step.started_at is None or step.ended_at is not None:
                        step.started_at, step.ended_at = body.get("clock"), None
        self.stage = body.get("stage", "finished" if "owed" in body else "running")
        self.waiting = set(body.get("waiting", ()))
        if self.stage != "running":
            self.since_rest = []
            for address in [*self._in_flight]:
                self._note_call(address, None)

    def _note_call(self, address: str, role: str | None) -> None:
        if role is None:
            self._in_flight.pop(address, None)
        else:
            self._in_flight[address] = role
        for step in self._known(address):
            step.in_flight = role

    def _known(self, address: str) -> list[StepSeen]:
        """A phase's and a mount's calls are of no step."""
        return [self._steps[address]] if address in self._steps else []

    def _declared(self, rows: Sequence[list[Any]]) -> Iterator[str]:
        for index, (phase, name, position) in enumerate(rows):
            step = self._steps.setdefault(address := f"{phase}::{name}", StepSeen(StepReport(phase, name, "pending")))
            step.line = self._lines_then[position if isinstance(position, int) else index]
            yield address

    def _count_crash(self) -> list[CutOff]:
        calls = [(role, address, role in _TIDYING) for address, role in self._in_flight.items()]
        self._crashes.update(call[1:] for call in calls)
        return [CutOff(*call, self._crashes[call[1:]]) for call in calls]

    def _put_in_doubt(self) -> None:
        for address, role in self._in_flight.items():
            for step in self._known(address):
                if role in _TERMS and _TERMS[role].takes in ("try", "cleanup") and "read_only" not in step.line:
                    step.report = outstanding.cut_off(step.report)

    def _reports_of_format_1(self, body: Body) -> Iterator[StepReport]:
        reports: dict[str, StepReport] = {}
        for address, status, error, *tries in body.get("steps", ()):
            for step in self._known(address):
                report = reports.get(address, step.report)
                if tries:
                    data = [report.phase, report.name, status, tries[0], error, tries[1], tries[2], ()]
                    reports[address] = outstanding.after_tries(report_from(data), as_error(error))
                else:
                    reports[address] = outstanding.after_rollback(report, as_error(error))
        for address in body.get("owed", ()):
            for step in self._known(address):
                reports[address] = outstanding.owing(reports.get(address, step.report))
        return iter(reports.values())


def time_of(clock: float | None) -> datetime | None:
    return None if clock is None else datetime.fromtimestamp(clock, UTC)


def _lines(session: Body) -> dict[int, Line]:
    if "tree" in session:
        return steps_in(session["tree"])
    # Format 1 has no tree, but for each step the options that a recovery compares.
    return {
        index: {"kind": "step", "name": f"{phase}::{name}"}
        | {option: value[0] if option == "provides" else value for option, value in traits.items()}
        for index, (phase, name, traits) in enumerate(session["steps"])
    }
