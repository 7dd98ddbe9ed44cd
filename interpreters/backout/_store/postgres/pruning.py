"""Erases old runs a batch at a time. No batch takes away what bars the undo of a run that is left."""

from backout._store.postgres.connections import Connection
from backout._store.rows import Rows

_AT_ONCE = 1000
# Not the running clock: a run whose lease lapsed during the choice would be neither chosen nor kept.
_IDLE = "ended_at <= %(by)s AND lease_until <= statement_timestamp()"


def ends_of_batches(rows: Rows, ended_by: float, connection: Connection) -> list[int]:
    """The number of each batch's last run."""
    placed = f"SELECT number, row_number() OVER (ORDER BY number) AS place FROM ({rows.prunable(_IDLE)}) AS old"
    select = f"SELECT max(number) FROM ({placed}) AS placed GROUP BY (place - 1) / {_AT_ONCE} ORDER BY 1"
    return [last for (last,) in connection.execute(select, {"by": ended_by})]


def erase(rows: Rows, entries: str, ended_by: float, last: int, connection: Connection) -> int:
    """The runs after `last` count as kept. If a chosen one changes meanwhile, none is erased until a new choice."""
    is_chosen = "number = ANY (ARRAY(TABLE chosen))"
    # Only FOR UPDATE sees what others have committed since the statement began.
    statement = f"""
        WITH chosen AS ({rows.prunable(f"number <= %(last)s AND {_IDLE}")}),
        locked AS (SELECT * FROM {rows.table} WHERE {is_chosen} FOR UPDATE),
        changed AS (SELECT * FROM {rows.table} WHERE {is_chosen} EXCEPT TABLE locked),
        gone AS (DELETE FROM {rows.table} WHERE {is_chosen} AND NOT EXISTS (TABLE changed) RETURNING number),
        their_entries AS (DELETE FROM {entries} WHERE run = ANY (ARRAY(TABLE gone)))
        SELECT EXISTS (TABLE changed), count(*) FROM gone
    """
    while True:
        ((changed, gone),) = connection.execute(statement, {"by": ended_by, "last": last}).fetchall()
        if not changed:
            return int(gone)
