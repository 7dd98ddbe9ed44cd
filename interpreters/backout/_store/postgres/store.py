"""Runs on a PostgreSQL server, which any number of machines may share. A claim is a lease, by the server's clock."""

import time
import weakref
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from psycopg import sql

from backout._store import refusals
from backout._store.claim import Claim, now
from backout._store.postgres import schema as definitions
from backout._store.postgres.connections import Connection, Line, Server
from backout._store.postgres.leases import Leases
from backout._store.postgres.pruning import ends_of_batches, erase
from backout._store.postgres.schema import STATUS, VERSION
from backout._store.rows import COLUMNS, Rows
from backout._store.runs import Query, StoredRun, Summary, as_json, unpacked
from backout._store.store import Store
from backout._store.writer import Unavailable, Write, Writer
from backout_core.basics.text import quoted
from backout_core.errors import JournalError

T = TypeVar("T")
_SUMMARY = ", ".join(STATUS if name == "status" else name for name in COLUMNS)
_READ_SECONDS, _RELEASE_SECONDS, _RETRY_SECONDS = 30.0, 1.0, 0.05
_DONE = ("done", "", "")
_LOSSES = {
    "held": "another process has taken it over",
    "lapsed": "its lease has lapsed",
    "unknown": "it is no longer in the journal",
    "forgotten": "the server has lost entries that it had committed",
}


def _stored(text: str) -> str:
    """In ASCII, since the server refuses NUL, lone surrogates, and whatever its encoding lacks."""
    return text.encode("unicode_escape").decode()


def _restored(stored: str) -> str:
    return stored.encode().decode("unicode_escape") if "\\" in stored else stored


class PostgresStore(Store):
    def __init__(self, url: str, schema: str) -> None:
        server = Server(url)
        self._schema_name, self._identifier = schema, sql.Identifier(schema).as_string()
        self._schema = self._identifier.replace("%", "%%")  # For statements with parameters.
        super().__init__(server.name, Rows(f"{self._schema}.runs", "%s", _stored, _restored))
        self._writing, self._reading = Line(server), Line(server)
        self._call = f"SELECT {self._schema}.write(%s, %b)"
        self._leases = Leases()
        self._last_fault: tuple[float, str] | None = None  # Since the last commit.
        for line in (self._writing, self._reading):
            weakref.finalize(self, line.close)

    def prepare(self) -> None:
        version = self._read("be opened", lambda connection: self._version(connection) or self._create(connection))
        if version != VERSION:
            raise JournalError(
                f"{self.name} has a journal of format {version}, but this backout knows {VERSION}; upgrade backout"
            )

    def load(self, run_id: str) -> StoredRun:
        entries = f"{self._schema}.entries"
        last = f"SELECT max(position) FROM {entries} WHERE run = number"
        find = f"SELECT {_SUMMARY}, ({last}) FROM {self.rows.table} WHERE run_id = %s"
        select = f"SELECT position, body, value, checksum FROM {entries} WHERE run = %s AND position <= %s ORDER BY 1"

        def read(connection: Connection) -> tuple[Summary, list[tuple[Any, ...]]] | None:
            if (row := connection.execute(find, [_stored(run_id)], binary=True).fetchone()) is None:
                return None
            summary = self.rows.summary_of(row[:-1])
            rows = connection.execute(select, [summary.number, row[-1]], binary=True).fetchall()
            pruned_meanwhile = not rows and row[-1] is not None
            return None if pruned_meanwhile else (summary, rows)

        if (found := self._read("be read", read)) is None:
            raise refusals.unknown(self.name, run_id)
        try:
            return StoredRun(found[0], unpacked(found[1]))
        except ValueError as error:
            raise JournalError(f"the journal {self.name} is damaged ({error}); restore it from a backup") from None

    def runs(self, query: Query) -> list[Summary]:
        selection, values = self.rows.selection(query)
        select = f"SELECT {_SUMMARY} FROM {selection}"
        rows = self._read("be read", lambda connection: connection.execute(select, values, binary=True).fetchall())
        found = [summary for summary in map(self.rows.summary_of, rows) if query.admits(summary.status)]
        return found if query.limit is None else found[: max(query.limit, 0)]

    def prune(self, ended_by: float) -> int:
        ends = self._read("be pruned", partial(ends_of_batches, self.rows, ended_by))
        erase_up_to = partial(erase, self.rows, f"{self._schema}.entries", ended_by)
        return sum(self._read("be pruned", partial(erase_up_to, last)) for last in ends)

    def fall_behind(self, claim: Claim, behind: bool) -> None:
        if behind:  # Nothing could tell another machine so, and it would repeat the run's undos.
            claim.lose("one of its entries could not be committed")
            claim.require()

    def mark_of(self, run_id: str) -> str:
        raise AssertionError("no run falls behind on a server")

    def commit(self, batch: Sequence[Write]) -> None:
        # In one order everywhere, so that two processes' batches do not deadlock over rows.
        batch = sorted(filter(self._is_worth_sending, batch), key=lambda write: write.claim.run_id)
        if not batch:
            return
        if self._last_fault is not None:
            time.sleep(max(0, self._last_fault[0] + _RETRY_SECONDS - now()))
        data = bytearray()
        requests = as_json([_request(write, data) for write in batch])
        # Soon enough for another connection to be tried within the lease. A large write takes longer to store.
        silence = min(write.claim.lease for write in batch) / 3 + len(data) / 2**23
        with self._writing.using("be written", silence) as connection:
            asked_at = now()
            ((refused,),) = connection.kept_cursor.execute(self._call, [requests, data]).fetchall()
        self._last_fault = None
        for place, write in enumerate(batch):
            self._conclude(write, asked_at, *(refused or {}).get(str(place), _DONE))

    def failed(self, write: Write, fault: JournalError) -> None:
        claim, passing = write.claim, isinstance(fault, Unavailable)
        self._last_fault = now(), str(fault)
        if write.kind == "renew":
            write.end()  # Another follows.
        elif write.kind == "release":
            if not passing or write.waited >= min(claim.patience, _RELEASE_SECONDS):
                write.end()  # The lease will lapse.
        elif write.kind == "append":
            if not passing or not claim.patience:
                self._lose(write, str(fault))
        elif not passing or write.waited >= min(claim.patience, claim.lease):
            write.end(JournalError(str(fault)))

    def before_fork(self) -> None:
        """The parent keeps its connections."""

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            for inherited in (self._writing, self._reading, self._leases):
                inherited.leave_to_parent()
            self.writer, self._leases = Writer(), Leases()

    def _is_worth_sending(self, write: Write) -> bool:
        claim = write.claim
        if write.kind in ("create", "take"):
            self._leases.keep(claim, self._renew)
        elif write.kind == "release":
            self._leases.drop(claim)
            if claim.why_lost is not None:  # Calls of the run may still be going, so its lease is left to lapse.
                write.end()
        elif write.kind == "renew":
            if claim not in self._leases or not claim.holds():
                write.end()
        elif not claim.holds():
            cause = f" ({self._last_fault[1]})" if self._last_fault else ""
            write.end(refusals.lost(claim.run_id, f"{claim.why_lost}{cause}"))
        return not write.done

    def _conclude(self, write: Write, asked_at: float, outcome: str, other: str, other_status: str) -> None:
        claim = write.claim
        lock = _restored(write.summary["lock"] or "") if write.summary else ""
        match write.kind, outcome:
            case _, "again":
                pass
            case "release", _:
                write.end()
            case "renew", _ if claim not in self._leases:
                write.end()
            case _, "done":
                self._leases.granted(claim, asked_at)
                if write.kind in ("create", "append"):
                    claim.entries, claim.confirmed = write.position + len(write.entries), write.serial
                write.end()
            case _, "locked":
                write.end(refusals.locked(lock, _restored(other), other_status))
            case _, "overtaken":
                write.end(refusals.overtaken(lock, claim.run_id, _restored(other)))
            case "create", "held":
                write.end(refusals.taken(self.name, claim.run_id))
            case "take", "held":
                write.end(refusals.live(claim.run_id))
            case "take", "unknown":
                write.end(refusals.unknown(self.name, claim.run_id))
            case _:
                self._lose(write, _LOSSES[outcome])

    def _lose(self, write: Write, why: str) -> None:
        write.claim.lose(why)
        write.end(refusals.lost(write.claim.run_id, why))

    def _renew(self, claims: Sequence[Claim]) -> Sequence[Write]:
        writes = [Write(self, "renew", claim) for claim in claims]
        self.writer.hand_over(writes)
        return writes

    def _read(self, doing: str, work: Callable[[Connection], T]) -> T:
        """A connection that was kept may have been closed since, so then a new one is tried."""
        tries = 2 if self._reading.is_open else 1
        while True:
            try:
                with self._reading.using(doing, _READ_SECONDS) as connection:
                    return work(connection)
            except Unavailable as fault:
                if not (tries := tries - 1):
                    raise JournalError(str(fault)) from None

    def _version(self, connection: Connection) -> int | None:
        exists = "SELECT tablename FROM pg_catalog.pg_tables WHERE schemaname = %s AND tablename = ANY (%s)"
        found = connection.execute(exists, [self._schema_name, ["format", "runs", "entries"]]).fetchall()
        if not found:
            return None
        if len(found) < 3 or not (
            row := connection.execute(f"SELECT version FROM {self._schema}.format", []).fetchone()
        ):
            raise JournalError(
                f"the schema {quoted([self._schema_name])} of {self.name} has tables that are no backout journal's, "
                "and is left as it is; choose another schema"
            )
        return int(row[0])

    def _create(self, connection: Connection) -> int:
        with connection.transaction():
            connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            connection.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
            # Replicas that start together take turns, and all but the first find the tables made.
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [zlib.crc32(f"backout {self._schema}".encode())])
            if version := self._version(connection):
                return version
            # IF NOT EXISTS would need the right to create one.
            exists = "SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = %s"
            if not connection.execute(exists, [self._schema_name]).fetchone():
                connection.execute(f"CREATE SCHEMA {self._identifier}")
            body = sql.Literal(definitions.body(self._identifier)).as_string(connection)
            connection.execute(definitions.tables(self._identifier) + definitions.signature(self._identifier) + body)
        return VERSION


def _request(write: Write, data: bytearray) -> dict[str, object]:
    """The write as the server's function takes it. Its entries are added to `data`."""
    claim, entries = write.claim, []
    for position, (body, value, checksum) in enumerate(write.entries, write.position):
        start = len(data) + 1
        entries.append([position, checksum, start, len(body), start + len(body), None if value is None else len(value)])
        data += body.encode()
        data += value or b""
    return {
        "kind": write.kind,
        "run_id": _stored(claim.run_id),
        "holder": claim.token,
        "lease": claim.lease,
        "serial": write.serial if write.kind in ("create", "append") else 0,
        "confirmed": claim.confirmed,
        "summary": write.summary,
        "entries": entries,
        "unless_since": write.unless_since,
    }
