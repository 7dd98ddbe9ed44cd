"""The entries of a run's history. Its result is derived from them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from attrs import frozen

from backout_core.context_map import ContextMap
from backout_core.effects import Ticket
from backout_core.lane import Memo
from backout_core.notices import Notice
from backout_core.planned import PlannedPhase, PlannedStep
from backout_core.results import StepStatus


# Named tuples where one is made for every step: a frozen attrs class takes twice as long to build.
class Settled(NamedTuple):
    """A step is over. `undo_ctx` is what its rollback may see, or None if there is nothing to undo."""

    step: PlannedStep
    status: StepStatus
    attempts: int
    duration: float
    input: object
    output: object
    undo_ctx: ContextMap | None
    memo: Memo


class Undone(NamedTuple):
    step: PlannedStep
    error: BaseException | None


@frozen
class Deferred:
    """What a step of a parallel phase writes to the context at the phase's end."""

    step: PlannedStep
    writes: Mapping[Any, Any]


@frozen
class SlotChanged:
    subject: PlannedStep | PlannedPhase
    filled: bool


@frozen
class UnwindBegan:
    pass


@frozen
class Remark:
    """A note to put on an exception. The machine changes no exception itself."""

    error: BaseException
    text: str


@frozen
class Detached:
    """The machine stopped waiting for a call, which it failed with `error`."""

    ticket: Ticket
    error: BaseException


@frozen
class LateError:
    """What a detached call went on to raise."""

    ticket: Ticket
    error: BaseException


@frozen
class HandBack:
    """An exception that belongs to the host program, to be raised once the unwind is over."""

    error: BaseException


Fact: TypeAlias = (
    Settled | Undone | Deferred | SlotChanged | UnwindBegan | Remark | Detached | LateError | HandBack | Notice
)
