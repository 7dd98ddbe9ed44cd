"""Which runs are live. A claim is a file lock, so it dies with its process."""

import os
import sqlite3
from contextlib import suppress
from hashlib import sha256
from io import FileIO
from pathlib import Path

from filelock import FileLock, Timeout

from backout.journal.database import Database, transaction
from backout_core.errors import JournalError

# Someone who is only looking holds the lock for an instant, and must not be taken for its owner.
_PATIENCE = 0.25


class Tally:
    """How many entries a run ought to have, kept beside the journal while the run is unfinished.

    It is overwritten in place, which a full disk allows. So it shows that a run went on unrecorded, or that the end of
    SQLite's log was lost, which SQLite itself passes over in silence.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: FileIO | None = None

    def exceeds(self, entries: int) -> bool:
        with suppress(FileNotFoundError, ValueError):
            return int(self.path.read_bytes()) > entries
        return False

    def write(self, entries: int) -> None:
        with suppress(OSError):
            if self._file is None:
                self._file = FileIO(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "w")
            self._file.seek(0)
            self._file.write(b"%12d" % entries)

    def close(self, settled: bool) -> None:
        with suppress(OSError):
            if self._file is not None:
                self._file.close()
                if settled:
                    self.path.unlink()
        self._file = None


class Claim:
    def __init__(self, database: Database, run_id: str) -> None:
        self._run_id = run_id
        self._path = database.claims / sha256(run_id.encode(errors="backslashreplace")).hexdigest()[:32]
        self._lock = FileLock(self._path, thread_local=False, mode=0o600)
        self.tally = Tally(self._path.with_suffix(".tally"))

    def take(self, connection: sqlite3.Connection) -> None:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        try:
            # Taking and removing exclude each other, or two could each lock a file of this name.
            with transaction(connection):
                self._lock.acquire(timeout=_PATIENCE, poll_interval=0.005)
        except Timeout:
            raise JournalError(
                f'run "{self._run_id}" is live in another process or thread; wait for it, or stop it'
            ) from None

    def release(self, connection: sqlite3.Connection) -> None:
        if self._lock.is_locked:
            with suppress(sqlite3.Error, OSError), transaction(connection):
                self._path.unlink()
            self._lock.release()

    def is_held(self) -> bool:
        if not self._path.exists():
            return False
        try:
            with self._lock.acquire(timeout=0.02, poll_interval=0.005):
                return False
        except Timeout:
            return True
