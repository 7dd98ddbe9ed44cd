"""What the benchmarks share: interleaved timing, the script under test, and a table with targets."""

import gc
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from statistics import median
from typing import Any

from backout import Script

Case = Callable[[], object]
missed: list[str] = []


def times_of(cases: Mapping[str, Case], rounds: int) -> dict[str, list[float]]:
    """The seconds that each case took in each round. They take turns, so that noise falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            gc.collect()
            began = time.perf_counter()
            case()
            times[name].append(time.perf_counter() - began)
    return times


def best_of(cases: Mapping[str, Case], rounds: int) -> dict[str, float]:
    return {name: min(times) for name, times in times_of(cases, rounds).items()}


def paired(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The median ratio within a round. A short case's best may come from a quiet moment too brief for a long one."""
    return median(mine / other for mine, other in zip(ours, theirs, strict=True))


def row(label: str, figure: str, ratio: float, baseline: str, target: float | None = None) -> None:
    verdict = "" if target is None else f"target {target:g}: {'met' if ratio <= target else 'MISSED'}"
    if target is not None and ratio > target:
        missed.append(label)
    print(f"{label:46}{figure:>14}{ratio:10.2f} x {baseline:28}{verdict}".rstrip(), flush=True)


def finish() -> None:
    sys.exit(1 if missed else 0)


def per_step(seconds: float, steps: int) -> str:
    return f"{seconds / steps * 1e6:,.2f} us"


def handlers(count: int, failing: bool = False) -> list[Callable[[Any], Any]]:
    """Trivial work: each adds a key."""
    made: list[Callable[[Any], Any]] = [lambda _, key=f"k{index}": {key: 1} for index in range(count)]  # type: ignore[misc]
    return [*made[:-1], fail] if failing else made


def fail(_: object) -> None:
    raise ValueError("the last step fails")


def undo(_: object) -> None:
    pass


def script_of(steps: list[Callable[[Any], Any]]) -> Script[None]:
    script: Script[None] = Script("benchmark")
    for index, handler in enumerate(steps):
        script = script.add_step(f"s{index}", handler, rollback=undo)
    return script


def exit_stack(steps: list[Callable[[Any], Any]]) -> None:
    """The least that one could write by hand."""
    ctx: dict[str, int] = {}
    try:
        with ExitStack() as stack:
            for handler in steps:
                output = handler(ctx)
                ctx.update(output)
                stack.callback(undo, output)
            stack.pop_all()
    except ValueError:
        pass
