"""Leaves a journal as a dead process would, without needing one."""

import sqlite3
from contextlib import closing

from backout.journal.entries import load


def sql(journal, statement, *values):
    with closing(sqlite3.connect(journal.path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def bodies(journal):
    with closing(sqlite3.connect(journal.path)) as connection:
        return [entry.body for entry in load(journal._database, connection, 1)]


def crash_after(journal, position):
    """Forget the entries of the first run that follow this one."""
    sql(journal, "DELETE FROM entries WHERE place % 4294967296 > ?", position)
    sql(journal, "UPDATE runs SET status = 'running', ended_at = NULL, error = NULL, owing = 0, in_doubt = 0")


def crash_during(journal, role, address):
    crash_after(
        journal,
        next(
            at for at, body in enumerate(bodies(journal)) if [role, address] in [i[:2] for i in body.get("intents", ())]
        ),
    )
