"""The parts of a plan: the nodes of the tree, each with its place in a run and what the planner decided for it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, Protocol, TypeAlias, final

from attrs import field, frozen

from backout_core.cache import Cache, CacheEntry
from backout_core.results import StepRef
from backout_core.tree.specs import CacheUse, FanOutSpec, MountSpec, PhaseSpec, StepSpec
from backout_core.tree.table import Code, Labelled

Action: TypeAlias = Literal["run", "cached", "conditional"]
# Which child to take at each level, from the top. Paths sort in declared order.
Path: TypeAlias = tuple[int, ...]


@frozen
class Slot:
    """A cache slot. `entry` is what the snapshot held for it.

    Its `verdict` is "check" where a `key` or `stale` decides, and "look up" for an item that no snapshot could know.
    """

    name: str
    use: CacheUse
    script: str
    path: Path
    verdict: Literal["hit", "miss", "check", "look up"]
    entry: CacheEntry | None
    code: Code = field(repr=False)
    is_phase: bool = False

    @property
    def cache(self) -> Cache:
        assert self.code.cache is not None
        return self.code.cache


@frozen(weakref_slot=False)
class InItem:
    """An item that a step is part of. `name` is as in "roll [web-8]", with any prefixes.

    It is `numbered` if its label is only its position.
    """

    name: str
    label: str
    is_last: bool
    stands_in: bool
    numbered: bool


@frozen(eq=False, weakref_slot=False)
class Origin:
    """The script that declared something, as it is mounted here.

    `forks` are the levels of the path at which it is an item. It is `guarded` if a mount's or a fan-out's `when` can
    skip it, and `late` if it is part of an item that is known only at run time. `item` is the innermost item's name.
    """

    script: str
    prefix: str
    path: Path
    items: tuple[InItem, ...]
    forks: tuple[int, ...]
    guarded: bool
    late: bool
    slots: Mapping[str, Slot] = field(repr=False)
    item: str | None = None


@final
@frozen(weakref_slot=False)
class PlannedPhase:
    name: str
    action: Action
    path: Path = field(repr=False)
    position: int = field(repr=False)
    spec: PhaseSpec = field(repr=False)
    code: Code = field(repr=False)
    slot: Slot | None = field(repr=False)
    origin: Origin = field(repr=False, eq=False)

    @property
    def address(self) -> str:
        return self.name


@final
@frozen(weakref_slot=False)
class PlannedStep:
    """A step in a plan. Its `action` is `conditional` where a `when`, `stale` or `key` decides at run time."""

    phase: str
    name: str
    action: Action
    address: str = field(repr=False)
    path: Path = field(repr=False)
    position: int = field(repr=False)
    spec: StepSpec = field(repr=False)
    code: Code = field(repr=False)
    slot: Slot | None = field(repr=False)
    within: PlannedPhase = field(repr=False)

    @property
    def ref(self) -> StepRef:
        return StepRef(self.phase, self.name)

    @property
    def origin(self) -> Origin:
        return self.within.origin

    @property
    def item(self) -> str | None:
        """The fan-out's item that it belongs to, as in "roll [web-8]"."""
        return self.within.origin.item

    def stands_for(self, step: "PlannedStep", only_last: bool = False) -> bool:
        """Whether `step` is this one in a run. A step of `name [*]` stands for that of any item, or of the last."""
        return step.position == self.position and all(
            (theirs.is_last or not only_last) if ours.stands_in else ours.label == theirs.label
            for ours, theirs in zip(self.origin.items, step.origin.items, strict=True)
        )


@final
@frozen(weakref_slot=False)
class PlannedMount:
    """A mounted script, an item's, or the run's own. `input` is its input, where that is a value."""

    name: str
    address: str = field(repr=False)
    path: Path = field(repr=False)
    position: int = field(repr=False)
    spec: MountSpec = field(repr=False)
    code: Code = field(repr=False)
    input: object = field(repr=False, hash=False)
    origin: Origin = field(repr=False, eq=False)


class ItemPlanner(Protocol):
    def __call__(self, index: int, item: Labelled, is_last: bool, stands_in: bool, /) -> "Block": ...


@final
@frozen
class PlannedFanOut:
    """`plan_item` plans an item that the run has come to know."""

    name: str
    path: Path = field(repr=False)
    position: int = field(repr=False)
    spec: FanOutSpec = field(repr=False)
    code: Code = field(repr=False)
    origin: Origin = field(repr=False, eq=False)
    plan_item: ItemPlanner = field(repr=False, eq=False)

    @property
    def address(self) -> str:
        return self.name


@final
@frozen(eq=False, weakref_slot=False)
class Block:
    """A phase and its steps, a script and its phases, or a fan-out and its items.

    A failure of the block itself is put down to its `first` step. One without any has nothing to decide. Until a
    mapper's items are known, its fan-out has one that stands in for them. One that `is_plain` is a sequence with
    nothing to ask on the way in, and nothing to keep or tear down on the way out. If a script is one such phase, its
    `sole_phase`, a branch can enter that in its place.
    """

    head: PlannedPhase | PlannedMount | PlannedFanOut
    parts: tuple["Part", ...] = field(repr=False)
    first: PlannedStep | None = field(repr=False)
    is_plain: bool = field(default=False, repr=False)
    sole_phase: "Block | None" = field(default=None, repr=False)


Part: TypeAlias = Block | PlannedStep
Subject: TypeAlias = PlannedStep | PlannedPhase | PlannedMount | PlannedFanOut


def subject_of(part: Part) -> Subject:
    return part.head if isinstance(part, Block) else part


def first_step(part: Part) -> PlannedStep | None:
    return part.first if isinstance(part, Block) else part


def walk(top: Part, parts_of: Callable[[Block], tuple[Part, ...]] = lambda block: block.parts) -> Iterator[Part]:
    """The part and all that it holds, in declared order."""
    ahead = [top]
    while ahead:
        yield (part := ahead.pop())
        if type(part) is Block:
            ahead += reversed(parts_of(part))


def steps_of(top: Part) -> list[PlannedStep]:
    return [part for part in walk(top) if type(part) is PlannedStep]


def may_be_spared(subject: Subject) -> bool:
    """Whether its own `when` or cache entry can keep it from running."""
    slot = subject.slot if isinstance(subject, PlannedStep | PlannedPhase) else None
    return subject.spec.when or (slot is not None and slot.verdict != "miss")


def never_runs(step: PlannedStep) -> bool:
    return any(slot is not None and slot.verdict == "hit" for slot in (step.slot, step.within.slot))
