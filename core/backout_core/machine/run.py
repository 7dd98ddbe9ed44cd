"""What all the branches of a run have in common, and the changes to it that a step can ask for."""

from collections.abc import Mapping
from typing import Literal, Protocol, TypeAlias

from attrs import field, frozen

from backout_core.basics.quick import quick, quick_evolve
from backout_core.context_map import EMPTY, ContextMap
from backout_core.errors import ScriptAbortedError
from backout_core.machine.facts import Answer, Past, Record
from backout_core.plan.order import Landmarks
from backout_core.plan.plan import AnyPlan
from backout_core.plan.planned import PlannedStep
from backout_core.protocol.effects import Ticket
from backout_core.results import LeftStep


@frozen
class Settings:
    """`width` is how many steps may run at once. Events are made only if `observed`.

    `began` is when this process took the run on, by the clock with which nested runs mark their errors.
    """

    run_id: str = "run"
    width: float = 1
    grace: float = 5.0
    write_cache: bool = True
    signals_handled: bool = True
    dry_run: bool = False
    observed: bool = True
    began: float = 0.0


@frozen
class Failure:
    """Why a run stopped, and where. An `escaping` error is raised out of the run with nothing undone."""

    error: BaseException
    step: PlannedStep
    escaping: bool = False


@frozen
class Kept:
    """What a resumed run does not do again, and what its steps' earlier tries leave to the new ones. By address.

    `places` is where the steps of `records` are. `settled` has the records that an operator has since amended, of steps
    that were still to be done again. `items_by_position` has the values of items that only their position names.
    """

    records: Mapping[str, Record] = field(factory=dict)
    answers: Mapping[tuple[Ticket, str], Answer] = field(factory=dict)
    pasts: Mapping[str, Past] = field(factory=dict)
    places: Landmarks = field(factory=lambda: Landmarks(()), eq=False)
    settled: Mapping[str, Record] = field(factory=dict)
    items_by_position: Mapping[str, object] = field(factory=dict)


@frozen
class Run:
    """The part of the state that most steps leave as it is.

    A `fault` stops the run through no step's doing, and is its `failure` unless a step fails first. It is `halted` once
    it has either, or is cancelled. `teardowns` has those that are due, by the path of their script. `by_hand` has the
    steps that an operator has settled since the run or its unwind began, with their records if they have any.
    It has `undo_requested` from when it is asked to back out until it is resumed.
    """

    plan: AnyPlan
    settings: Settings
    input: object
    stage: Literal["forward", "waiting", "unwinding", "finished"] = "forward"
    halted: bool = False
    cancelled: str | None = None
    abandoned: bool = False
    fault: Failure | None = None
    failure: Failure | None = None
    cache_keys: ContextMap = EMPTY
    uncacheable: frozenset[str] = frozenset()
    teardowns: ContextMap = EMPTY
    item_names: ContextMap = EMPTY
    undo_requested: bool = False
    kept: Kept | None = None
    by_hand: ContextMap = EMPTY
    taken_up: bool = False
    ctx: ContextMap = EMPTY
    left: tuple[LeftStep, ...] = field(default=(), repr=False)
    duration: float = 0.0

    def cancellation(self, cause: BaseException | None = None) -> BaseException:
        """The error of a run that was cancelled, keeping what a callable raised meanwhile as its cause."""
        error = ScriptAbortedError(self.cancelled)
        error.__cause__ = cause
        return error


new_run, changed_run = quick(Run), quick_evolve(Run)


class Moment(Protocol):
    """All that a rule may read besides its own step. `now` is seconds since the run began."""

    @property
    def run(self) -> Run: ...

    @property
    def now(self) -> float: ...


@frozen
class KeyLearned:
    slot: str
    key: object


@frozen
class Uncacheable:
    """The slot is not to be written in this run."""

    slot: str


@frozen
class TeardownDue:
    record: Record


@frozen
class ItemsNamed:
    names: frozenset[str]


RunChange: TypeAlias = Failure | KeyLearned | Uncacheable | TeardownDue | ItemsNamed
