"""Erases old runs a batch at a time. No batch takes away what bars the undo of a run that is left."""

from backout._store.postgres.connections import Connection
from backout._store.postgres.schema import LIVE
from backout._store.rows import Rows

_AT_ONCE = 1000
_IDLE = f"ended_at <= %(by)s AND NOT {LIVE}"


def end_of_batch(rows: Rows, ended_by: float, after: int, connection: Connection) -> int:
    """The number of the next batch's last run, or 0."""
    batch = f"SELECT number FROM {rows.table} WHERE {_IDLE} AND number > %(after)s ORDER BY number LIMIT {_AT_ONCE}"
    select = f"SELECT coalesce(max(number), 0) FROM ({batch}) AS batch"
    return int(connection.execute(select, {"by": ended_by, "after": after}).fetchall()[0][0])


def erase(rows: Rows, entries: str, ended_by: float, last: int, connection: Connection) -> int:
    """The runs after `last` count as kept. If a chosen one is claimed meanwhile, none is erased until a new choice."""
    statement = f"""
        WITH chosen AS ({rows.prunable(f"number <= %(last)s AND {_IDLE}")}), locked AS (
            SELECT number FROM {rows.table} WHERE number = ANY (ARRAY(TABLE chosen)) AND {_IDLE} FOR UPDATE
        ), gone AS (
            DELETE FROM {rows.table} WHERE number = ANY (ARRAY(TABLE locked))
            AND (SELECT count(*) FROM locked) = (SELECT count(*) FROM chosen) RETURNING number
        ), their_entries AS (DELETE FROM {entries} WHERE run = ANY (ARRAY(TABLE gone)))
        SELECT (SELECT count(*) FROM chosen), (SELECT count(*) FROM locked), count(*) FROM gone
    """
    while True:
        ((chosen, locked, gone),) = connection.execute(statement, {"by": ended_by, "last": last}).fetchall()
        if locked == chosen:
            return int(gone)
