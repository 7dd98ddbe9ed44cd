"""Connections to the server: made when they are needed, dropped when they fail, and never waited on for ever."""

import selectors
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import RLock
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from backout._store.writer import Unavailable
from backout_core.basics.text import printable
from backout_core.errors import JournalError, UsageError

_DEFAULTS = {"connect_timeout": "5", "fallback_application_name": "backout"}
# A broken connection, a deadlock, no resources, a lock not had, a shutdown, an I/O error, a standby after a failover.
_PASSING = ("08", "40", "53", "55P03", "57", "58", "25006")

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

# A forked child keeps its parent's connections untouched: to close one would end the parent's session.
_inherited: list[object] = []


class Server:
    def __init__(self, url: str) -> None:
        try:
            settings = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            settings = None  # The error quotes the URL.
        user, host, port, database = (str((settings or {}).get(key, "")) for key in ("user", "host", "port", "dbname"))
        # A password with a bare @ or / spills into the parts that follow it, which messages would show.
        if settings is None or "\0" in url or "@" in host + database or port.strip("0123456789,"):
            raise UsageError(
                "Journal: the URL is not valid; write postgresql://user:password@host:port/database, "
                "with any of @ / % or a space in the password percent-encoded"
            )
        self._settings: dict[str, Any] = {**_DEFAULTS, **settings, "client_encoding": "UTF8"}
        self.name = printable(f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{database}")

    def connect(self) -> "Connection":
        # Prepared statements belong to a session, which a pooler does not keep for us.
        return Connection.connect(autocommit=True, prepare_threshold=None, **self._settings)

    def fault(self, doing: str, error: psycopg.Error) -> JournalError:
        lines = (error.diag.message_primary or str(error)).strip().splitlines() or [type(error).__name__]
        cause = printable(" ".join(lines[0].rpartition("failed: ")[2].split()))
        state = error.sqlstate
        passing = state.startswith(_PASSING) if state else isinstance(error, psycopg.OperationalError)
        remedy = "check the URL, and that the server is up" if passing else "check its schema and the role's rights"
        message = f"the journal {self.name} could not {doing}: {cause}; {remedy}"
        return Unavailable(message) if passing else JournalError(message)


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """Gives up on a server that has gone silent. TCP's own timeouts miss a frozen server, and one behind a proxy."""

    most_silence = 0.0

    @cached_property
    def kept_cursor(self) -> psycopg.Cursor[tuple[Any, ...]]:
        """It keeps what it has learnt of a statement's types, for as long as it is given the same `str` object."""
        return self.cursor()

    @cached_property
    def _watched(self) -> tuple[selectors.BaseSelector, int]:
        """Neither kind of selector holds anything that must be closed."""
        (selector := _Selector()).register(socket := self.fileno(), selectors.EVENT_READ)
        return selector, socket

    def wait(self, gen: Any, *_: Any, **__: Any) -> Any:
        """psycopg has each exchange yield what it waits for, and its own loop has no limit."""
        try:
            wanted = next(gen)
            selector, socket = self._watched
            while True:
                selector.modify(socket, wanted)
                if not (ready := selector.select(self.most_silence)):
                    break
                wanted = gen.send(ready[0][1])
        except StopIteration as over:
            return over.value
        self.close()
        raise psycopg.OperationalError(f"the server did not answer for {self.most_silence:.3g} s")


class Line:
    """One connection, which threads take turns with."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._connection: Connection | None = None
        self._lock = RLock()

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    @contextmanager
    def using(self, doing: str, most_silence: float) -> Iterator[Connection]:
        with self._lock:
            try:
                if self._connection is None:
                    self._connection = self._server.connect()
                self._connection.most_silence = most_silence
                yield self._connection
            except BaseException as error:
                self.close()
                if isinstance(error, psycopg.Error):
                    # Not chained: the error of a failed connection holds its settings, the password among them.
                    raise self._server.fault(doing, error) from None
                raise

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    def leave_to_parent(self) -> None:
        _inherited.append(self._connection)
        self._connection, self._lock = None, RLock()
