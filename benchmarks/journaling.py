"""What the journal costs: a step, a recovery, a listing."""

import sqlite3
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from backout import Journal, plan, recover, run
from harness import best_of, finish, handlers, per_step, row, script_of

STEPS = 500


def bare_commits(connection: sqlite3.Connection) -> None:
    for index in range(STEPS):
        connection.execute("INSERT INTO log VALUES (?, ?)", (index, b"output"))


def step(folder: Path) -> None:
    journal, made = Journal(folder / "steps.db"), plan(script_of(handlers(STEPS)))
    with closing(sqlite3.connect(folder / "bare.db", isolation_level=None)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (step, output)"
        )
        best = best_of(
            {"bare": partial(bare_commits, connection), "ours": lambda: run(made, silent=True, journal=journal)}, 9
        )
    row("journaled step", per_step(best["ours"], STEPS), best["ours"] / best["bare"], "a bare WAL commit", 2)


def recovery(folder: Path) -> None:
    """Replay a run that died in its last step, and walk through its unwind."""
    cases = {}
    for count in (1_000, 10_000):
        journal, script = Journal(folder / f"{count}.db"), script_of(handlers(count))
        run(script, silent=True, journal=journal, run_id="r")
        with closing(sqlite3.connect(journal.path)) as connection, connection:
            connection.execute("DELETE FROM entries WHERE place = (SELECT max(place) FROM entries)")
        cases[str(count)] = partial(recover, script, journal, "r", preview=True, silent=True)
        assert cases[str(count)]().steps[0].status == "rolled-back"
    best = best_of(cases, rounds=5)
    row(
        "replaying 10,000 steps",
        per_step(best["10000"], 10_000),
        best["10000"] / 10 / best["1000"],
        "a step at 1,000",
        2,
    )


def listing(folder: Path) -> None:
    cases = {}
    for count in (100, 100_000):
        journal = Journal(folder / f"list-{count}.db")
        rows = [(f"run-{index}", "failed" if index < 20 else "success", time.time()) for index in range(count)]
        with closing(sqlite3.connect(journal.path)) as connection, connection:
            insert = "INSERT INTO runs (run_id, script, codec, status, started_at) VALUES (?, 's', 'json', ?, ?)"
            connection.executemany(insert, rows)
        cases[str(count)] = lambda path=journal.path: (Journal(path).runs(limit=50), Journal(path).runs("failed"))
    best = best_of({**cases, "all": journal.runs}, rounds=5)
    row(
        "newest and failed of 100,000 runs",
        f"{best['100000'] * 1e3:.1f} ms",
        best["100000"] / best["100"],
        "of 100 runs",
    )
    row("all of 100,000 runs", f"{best['all'] * 1e3:.0f} ms", best["all"] / best["100000"], "that listing")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for benchmark in (step, recovery, listing):
            benchmark(Path(scratch))
    finish()
