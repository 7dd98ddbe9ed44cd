"""backout beside other ways to write a saga: microseconds a step, succeeding and unwinding. Needs the `bench` extra."""

import gc
import logging
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from dbos import DBOS
from simple_saga import SyncSaga
from taskflow import engines, task
from taskflow.patterns import linear_flow

from backout import Journal, plan, run
from harness import Case, best_of, exit_stack, finish, handlers, per_step, row, script_of, undo

DURABLE_ROUNDS = {10: 20, 100: 8, 1_000: 3, 10_000: 1}
SIZES = list(DURABLE_ROUNDS)
# TaskFlow is quadratic: it gets one round at this size, and none above it.
MOST_FOR_TASKFLOW = 1_000
Steps = list[Callable[[Any], Any]]
current: Steps = []


def simple_saga(steps: Steps) -> None:
    ctx: dict[str, int] = {}
    with suppress(ValueError), SyncSaga() as saga:
        for handler in steps:
            ctx.update(saga.step(handler, undo, action_args=(ctx,)))


def handler_of(handler: Callable[[Any], Any]) -> Case:
    return lambda: handler(None)


def taskflow(steps: Steps) -> Case:
    flow = linear_flow.Flow("benchmark")
    for index, handler in enumerate(steps):
        flow.add(task.FunctorTask(handler_of(handler), name=f"s{index}", revert=lambda **_: None, provides=f"k{index}"))

    def case() -> None:
        with suppress(ValueError):
            engines.load(flow, engine="serial").run()

    return case


@DBOS.step()
def dbos_step(index: int) -> Any:
    return current[index](None)


@DBOS.step()
def dbos_undo(output: object) -> None:
    undo(output)


@DBOS.workflow()
def dbos_saga(count: int) -> None:
    outputs = []
    try:
        for index in range(count):
            outputs.append(dbos_step(index))
    except ValueError:
        for output in reversed(outputs):
            dbos_undo(output)


def start_dbos(path: Path) -> None:
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    DBOS(config={"name": "benchmark", "system_database_url": f"sqlite:///{path}", "log_level": "CRITICAL"})
    DBOS.launch()


def in_memory(count: int, failing: bool) -> dict[str, float]:
    steps = handlers(count, failing)
    made = plan(script_of(steps))
    cases: dict[str, Case] = {
        "ExitStack": partial(exit_stack, steps),
        "simple-saga": partial(simple_saga, steps),
        "backout": lambda: run(made, silent=True),
        "backout with building": lambda: run(script_of(steps), silent=True),
    }
    if count < MOST_FOR_TASKFLOW:
        cases["TaskFlow"] = taskflow(steps)
    best = best_of(cases, rounds=15)
    return best | best_of({"TaskFlow": taskflow(steps)}, rounds=1) if count == MOST_FOR_TASKFLOW else best


def durable(count: int, failing: bool, journal: Journal) -> dict[str, float]:
    current[:] = steps = handlers(count, failing)
    made = plan(script_of(steps))
    cases: dict[str, Case] = {
        "backout with a journal": lambda: run(made, silent=True, journal=journal),
        "DBOS": partial(dbos_saga, count),
    }
    return best_of(cases, DURABLE_ROUNDS[count])


def main() -> None:
    logging.disable(logging.CRITICAL)
    gc.freeze()  # Or a collection would go through all that the peers imported, and land on any one of them.
    # These first, because the threads that DBOS starts would slow them.
    tables = {failing: {count: in_memory(count, failing) for count in SIZES} for failing in (False, True)}
    with tempfile.TemporaryDirectory() as scratch:
        start_dbos(Path(scratch, "dbos.db"))
        journal = Journal(Path(scratch, "journal.db"))
        for failing, columns in tables.items():
            for count, best in columns.items():
                best |= durable(count, failing, journal)
        DBOS.destroy()
    for failing, columns in tables.items():
        print(f"\n{'unwinding' if failing else 'succeeding':24}" + "".join(f"{count:>12,}" for count in SIZES))
        for name in columns[10]:
            cells = (f"{best[name] / count * 1e6:,.1f}" if name in best else "-" for count, best in columns.items())
            print(f"{name:24}" + "".join(f"{cell:>12}" for cell in cells))
        ours, theirs = columns[1_000]["backout with a journal"], columns[1_000]["DBOS"]
        row("journaled, at 1,000 steps", per_step(ours, 1_000), ours / theirs, "DBOS", 1)
    finish()


if __name__ == "__main__":
    main()
