"""What every store does."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from attrs import evolve

from backout._store import refusals
from backout._store.claim import Claim
from backout._store.refusals import RunLiveError
from backout._store.rows import Rows
from backout._store.runs import UNFINISHED, Entry, Query, StoredRun, Summary, packed
from backout._store.writer import Write, Writer
from backout_core.errors import JournalError

# A run that has just ended, or is being previewed, is claimed for a moment more.
_CLAIM_SECONDS = 0.25


class Store(ABC):
    """Any thread may call it. A claim has one write under way at a time, and is released however things went."""

    def __init__(self, name: str, rows: Rows) -> None:
        self.name = name  # For messages, so it has no password.
        self.rows = rows
        self.writer = Writer()

    def create(self, claim: Claim, summary: Summary, entries: Sequence[Entry]) -> Write:
        """Add a run, and claim it. Refused with RunExistsError or RunLockedError."""
        return Write(self, "create", claim, [*map(packed, entries)], self.rows.values_of(summary))

    def claim(self, claim: Claim, *, wait: bool = True) -> StoredRun:
        """Claim a run, and read it as it is then. Refused with UnknownRunError or RunLiveError."""
        deadline = time.monotonic() + _CLAIM_SECONDS * wait
        while True:
            try:
                Write(self, "take", claim).wait()
                break
            except RunLiveError:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(_CLAIM_SECONDS / 10)
        summary, entries = self.load(claim.run_id)
        claim.number, claim.entries = summary.number, len(entries)
        if summary.status == "running":
            summary = evolve(summary, status="untracked" if claim.behind else "crashed")
        return StoredRun(summary, entries)

    def append(
        self, claim: Claim, entries: Sequence[Entry], summary: Summary | None = None, *, only_if_latest: bool = False
    ) -> Write:
        """Commit entries and a new summary, both or neither.

        A summary that makes an ended run unfinished takes its lock. RunLockedError is raised if another run has that;
        or, with `only_if_latest`, if another with that lock has work standing from this summary's first turn on.
        """
        values = None if summary is None else self.rows.values_of(summary)
        return Write(self, "append", claim, [*map(packed, entries)], values, only_if_latest)

    def release(self, claim: Claim) -> Write:
        """It does not fail. A run that is left `running` has crashed."""
        return Write(self, "release", claim)

    def require_lock_free(self, summary: Summary, *, only_if_latest: bool) -> None:
        """Raises as `append` would for a summary that takes the lock. For a preview, and to refuse before any work."""
        if (lock := summary.lock) is None:
            return
        for holder in self.runs(Query(lock=lock, unfinished=True)):
            if holder.status in UNFINISHED:  # It may have just ended.
                raise refusals.locked(lock, holder.run_id, holder.status)
        since_it_began = Query(lock=lock, after=summary.first_turn or summary.number, standing=True, limit=2)
        for later in self.runs(since_it_began) if only_if_latest else ():
            if later.number != summary.number:
                raise refusals.overtaken(lock, summary.run_id, later.run_id)

    @abstractmethod
    def prepare(self) -> None:
        """Create or migrate the store if need be, and refuse one that cannot be used."""

    @abstractmethod
    def load(self, run_id: str) -> StoredRun: ...

    @abstractmethod
    def runs(self, query: Query) -> list[Summary]: ...

    @abstractmethod
    def prune(self, ended_by: float) -> int:
        """Erase the runs that ended by then, are not claimed and have nothing outstanding. Returns how many.

        One whose work stands is kept while an earlier run with its lock is, since it is what bars undoing that.
        """

    @abstractmethod
    def fall_behind(self, claim: Claim, behind: bool) -> None:
        """Note that the run goes on without its entries, or has caught up. Only a file's run may."""

    @abstractmethod
    def mark_of(self, run_id: str) -> str:
        """What a person must delete to have a run that fell behind recovered all the same."""

    @abstractmethod
    def commit(self, batch: Sequence[Write]) -> None: ...

    @abstractmethod
    def failed(self, write: Write, fault: JournalError) -> None: ...

    @abstractmethod
    def before_fork(self) -> None: ...

    @abstractmethod
    def after_fork(self, in_child: bool) -> None: ...
