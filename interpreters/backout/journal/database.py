"""The journal's file: its schema, and opening it safely."""

import os
import sqlite3
import stat
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from backout_core.errors import JournalError

APPLICATION_ID = int.from_bytes(b"BKOT")
VERSION = 1
BUSY_SECONDS = 60
# Checking takes time in proportion to size. In a larger file, damage is found when it is read.
_MOST_BYTES_CHECKED_WHOLE = 8 * 2**20

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    run_id TEXT NOT NULL UNIQUE,
    script TEXT NOT NULL,
    codec TEXT NOT NULL,
    status TEXT NOT NULL,
    started_at REAL NOT NULL,
    ended_at REAL,
    error TEXT,
    owing INTEGER NOT NULL DEFAULT 0,
    in_doubt INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX runs_by_status ON runs (status);
CREATE TABLE entries (
    place INTEGER PRIMARY KEY, -- The run's number times 2**32, plus the entry's position in the run.
    body TEXT NOT NULL,
    value BLOB,
    checksum INTEGER NOT NULL
);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""

# Closing any descriptor of a file drops the process's SQLite locks on it, so nobody connects while one is open.
_creating = threading.Lock()


class Database:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self.claims = Path(f"{self.path}.claims")

    def prepare(self) -> None:
        """Create the file if need be, and refuse it, untouched, unless it is a sound journal of a known format."""
        with self.faults("be opened"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with _creating, suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            self._refuse_before_writing()
            with closing(self._connect()) as connection:
                if self._is_blank(connection):
                    self._create(connection)
                self._require_ours(connection)
                if self.path.stat().st_size <= _MOST_BYTES_CHECKED_WHOLE:
                    (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
                    if verdict != "ok":
                        raise self.damaged(" ".join(verdict.split()))

    def connect(self) -> sqlite3.Connection:
        connection = self._connect()
        try:
            self._require_ours(connection)
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")
            # A short log is soon being overwritten, and syncing that costs less than syncing a file that grows.
            connection.execute("PRAGMA wal_autocheckpoint = 100")
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def connected(self, doing: str) -> Iterator[sqlite3.Connection]:
        with self.faults(doing), closing(self.connect()) as connection:
            yield connection

    @contextmanager
    def faults(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self.fault(doing, error) from error

    def fault(self, doing: str, error: Exception) -> JournalError:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return self.damaged(str(error))
        return JournalError(f"the journal {self.path} could not {doing}: {error}; check its path, permissions and disk")

    def damaged(self, detail: str) -> JournalError:
        return JournalError(
            f"{self.path} is damaged or no backout journal ({detail}); restore it from a backup, or choose another path"
        )

    def _refuse_before_writing(self) -> None:
        """SQLite takes a file of one byte for empty, and folds a pending log into a file that it may write."""
        log = Path(f"{self.path}-wal")
        with suppress(FileNotFoundError):
            pending = log.stat().st_size
            if pending and not self.path.stat().st_size:
                raise self.damaged("it is empty, but has a log")
            if pending:
                with closing(self._connect("ro")) as connection:
                    if not self._is_blank(connection):
                        self._require_ours(connection)
        if self.path.stat().st_size == 1:
            raise self.damaged("it is not a database")

    def _connect(self, mode: str = "rw") -> sqlite3.Connection:
        self._require_private()
        uri = f"{self.path.as_uri()}?mode={mode}"
        with _creating:
            return sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)

    def _require_private(self) -> None:
        if not stat.S_ISREG(self.path.stat().st_mode):
            raise JournalError(f"{self.path} is not a file; give the journal a file's path")
        for path in (self.path, Path(f"{self.path}-wal")) if os.name == "posix" else ():
            with suppress(FileNotFoundError):
                found = path.stat()
                if found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                    remedy = "chmod 600 it"
                elif found.st_uid not in (0, os.geteuid()):
                    remedy = "open it as its owner"
                else:
                    continue
                raise JournalError(
                    f"{path} can be written by others, who could make a recovery run code; if you trust it, {remedy}"
                )

    def _is_blank(self, connection: sqlite3.Connection) -> bool:
        return not any(
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("schema_version", "application_id", "user_version")
        )

    def _create(self, connection: sqlite3.Connection) -> None:
        self.claims.mkdir(mode=0o700, exist_ok=True)
        # SQLite does not wait its turn to switch to WAL.
        with FileLock(self.claims / "creating", timeout=BUSY_SECONDS):
            if self._is_blank(connection):
                self.path.chmod(0o600)
                connection.execute("PRAGMA journal_mode = WAL")
                connection.executescript(_SCHEMA)

    def _require_ours(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise JournalError(f"{self.path} is no backout journal, and is left as it is; choose another path")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version != VERSION:
            raise JournalError(
                f"{self.path} is a journal of format {version}, but this backout knows {VERSION}; upgrade backout"
            )


@contextmanager
def transaction(connection: sqlite3.Connection, kind: str = "IMMEDIATE") -> Iterator[None]:
    connection.execute(f"BEGIN {kind}")
    with connection:
        yield
