"""What it costs to read a journal: a recovery, a long run, a listing.

It is apart from `journaling`, where each full garbage collection would also go through all that DBOS loads.
"""

import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from backout import Journal, Script, recover, run
from harness import best_of, fail, finish, handlers, per_step, row, script_of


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


def fan_out(folder: Path) -> None:
    """Read, and replay, a run whose items were all done and undone."""
    script = Script[int]("fan-out").for_each("each", lambda g: range(g.input), script_of(handlers(1)))
    doomed = script.add_phase("End").add_step("last", fail)
    journal = Journal(folder / "fan-out.db")
    for count in (1_000, 10_000):
        run(doomed, count, silent=True, journal=journal, run_id=str(count))
    asks: dict[str, Callable[[str], object]] = {"reading": journal.get, "replaying": partial(journal.result, doomed)}
    for doing, ask in asks.items():
        best = best_of({run_id: partial(ask, run_id) for run_id in ("1000", "10000")}, rounds=3)
        ratio = best["10000"] / 10 / best["1000"]
        row(f"{doing} 10,000 items", per_step(best["10000"], 10_000), ratio, "an item at 1,000", 2)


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
        for benchmark in (recovery, fan_out, listing):
            benchmark(Path(scratch))
    finish()
