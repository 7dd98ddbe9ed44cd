"""All that the machine knows about a run: its branches, each in a frame, and its history."""

from collections.abc import Mapping
from typing import TypeAlias, final

from attrs import evolve, field, frozen

from backout_core.basics.chain import Chain, oldest_first
from backout_core.basics.quick import quick
from backout_core.context_map import ContextMap
from backout_core.machine.facts import History, Record
from backout_core.machine.run import Failure, Run, Settings
from backout_core.machine.states import Busy, Parked
from backout_core.plan.planned import Block, Path, PlannedPhase, PlannedStep
from backout_core.protocol.effects import Call, Wait


@final
@frozen(weakref_slot=False)
class InBlock:
    """A branch goes through the parts of a phase or a script in turn, and then on in its `host`, if it has one.

    `entered` is the context as it was at the start.
    """

    block: Block = field(eq=lambda block: block.head)
    input: object
    entered: ContextMap
    host: "Forward | None"
    host_position: int


@final
@frozen(weakref_slot=False)
class InGroup:
    """A branch runs one part of a parallel phase or a fan-out, and then ends."""

    block: Block = field(eq=lambda block: block.head)
    input: object
    index: int


@frozen
class Evict:
    """Clear the cache slot of this step or phase, before `step` is undone."""

    subject: PlannedStep | PlannedPhase
    step: PlannedStep


@final
@frozen
class CleanAgain:
    record: Record


# A record stands for the rollback or the teardown of its step.
Task: TypeAlias = Record | Evict | CleanAgain


@frozen
class TearingDown:
    """The teardowns of a script that got through, with this context."""

    tasks: tuple[Record, ...]
    script: InBlock
    ctx: ContextMap


@final
@frozen
class Unwinding:
    """If `then` is set, these are failed cleanups, and the undoing of all that stands comes after them."""

    tasks: tuple[Task, ...] = field(repr=False)
    then: Failure | None = None


Forward: TypeAlias = InBlock | InGroup
Frame: TypeAlias = Forward | TearingDown | Unwinding


@frozen(weakref_slot=False)
class Branch:
    """It is at the part or task of its frame that has this position. Its input and context are in its effect."""

    frame: Frame
    position: int
    state: Busy

    def awaits(self, effect: Call | Wait) -> bool:
        return self.state.effect.ticket == effect.ticket


@frozen
class ParkedBranch:
    """Once `woken`, it asks again as soon as there is room for it."""

    frame: Forward
    position: int
    state: Parked
    woken: bool = False


@final
@frozen(weakref_slot=False)
class Group:
    """A parallel phase or a fan-out, whose parts each get a branch that starts from `ctx`.

    It `gathers` if what they write is wanted afterwards.
    """

    block: Block = field(eq=lambda block: block.head)
    input: object
    ctx: ContextMap
    host: Forward
    host_position: int
    at_once: float
    gathers: bool


@final
@frozen(weakref_slot=False)
class Progress:
    """How far the branches of a group are. If it gathers, `ended` has each ended one's index and context."""

    group: Group
    started: int
    running: int
    ended: "Chain[tuple[int, ContextMap]]" = field(repr=False, eq=oldest_first)


@frozen(weakref_slot=False)
class State:
    """Branches and groups are by the path of what they are at."""

    run: Run
    branches: Mapping[Path, Branch]
    parked: Mapping[Path, ParkedBranch]
    groups: Mapping[Path, Progress]
    history: History = field(repr=False, eq=oldest_first)

    @property
    def finished(self) -> bool:
        return self.run.stage == "finished"

    @property
    def waiting(self) -> bool:
        """Whether nothing can go on until an approval is answered."""
        return self.run.stage == "waiting"

    @property
    def awaited(self) -> dict[Path, Call | Wait]:
        return {path: branch.state.effect for path, branch in self.branches.items()}

    @property
    def approvals(self) -> list[tuple[PlannedStep, float | None]]:
        """Those that have no answer, each with its deadline."""
        asked = [self.parked[path].state.asked for path in sorted(self.parked)]
        return [(approval.tried.step, approval.deadline) for approval in asked]

    def awaits(self, effect: Call | Wait) -> Branch | None:
        """The branch that waits for this effect, if one still does."""
        branch = self.branches.get(effect.subject.path)
        return branch if branch is not None and branch.awaits(effect) else None

    def under(self, settings: Settings) -> "State":
        """The same run, for another interpreter to go on with."""
        return evolve(self, run=evolve(self.run, settings=settings))


new_state, new_branch, new_group = quick(State), quick(Branch), quick(Group)
new_in_block, new_in_group, new_progress = quick(InBlock), quick(InGroup), quick(Progress)
