"""The progress of one step, phase or mount while the machine waits on it."""

from typing import Any, NamedTuple

from attrs import evolve, frozen

from backout_core.context_map import ContextMap


@frozen
class Memo:
    """What a lane must remember once it leaves the straight path."""

    cache_key: object = None
    uncacheable: bool = False
    error: BaseException | None = None
    cleanup_error: BaseException | None = None
    run_error: BaseException | None = None
    in_doubt: bool = False
    detached: bool = False
    crashed: bool = False
    tries_lost_to_crashes: int = 0
    try_started: float = 0.0
    time_spent: float = 0.0


BLANK = Memo()


# A named tuple, because one is made for every step and a frozen attrs class takes twice as long to build.
class Lane(NamedTuple):
    subject: Any
    input: object
    ctx: ContextMap
    attempt: int
    started: float
    value: object
    memo: Memo

    def noting(self, **changes: Any) -> "Lane":
        return self._replace(memo=evolve(self.memo, **changes))
