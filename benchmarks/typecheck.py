"""What a long chain adds to a mypy run with the plugin.

Each step reads the key of the one before and has a rollback that reads its own. The baseline is the same file with
no steps. The libraries are in mypy's cache for both, and the file itself is checked afresh every time.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS = 200
ROUNDS = 5
BUDGET_SECONDS = 1.0


def program(steps: int) -> str:
    chain = "".join(
        f'    .add_step("step {n}", lambda s: {{"key{n}": s.ctx["key{n - 1}"] + 1}}, rollback_keys=["key{n}"],\n'
        f'              rollback=lambda r: print(r.ctx["key{n}"]))\n'
        for n in range(1, steps + 1)
    )
    return (
        "from backout import Script\n\n"
        f'script = (\n    Script[int]("chain").add_step("start", lambda s: {{"key0": s.input}})\n{chain})\n'
        f'script.add_step("end", lambda s: reveal_type(s.ctx["key{steps}"]))\n'
    )


def seconds_to_check(folder: Path, steps: int, plugin: bool) -> float:
    name = "with" if plugin else "without"
    config = folder / f"{name}.ini"
    config.write_text(f"[mypy]\nstrict = True\ncache_dir = {name}\n" + "plugins = backout_mypy\n" * plugin)
    chain = folder / f"chain{time.time_ns()}.py"
    chain.write_text(program(steps))
    command = [sys.executable, "-m", "mypy", "--config-file", str(config), chain.name]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    elapsed = time.perf_counter() - started
    if done.returncode != 0 or ('int"' if plugin else 'Any"') not in done.stdout:
        sys.exit(f"mypy did not type the chain:\n{done.stdout}{done.stderr}")
    return elapsed


def main() -> int:
    runs = {"no steps": (0, True), f"{STEPS} steps": (STEPS, True), f"{STEPS} steps, no plugin": (STEPS, False)}
    with tempfile.TemporaryDirectory() as folder:
        rounds = [[seconds_to_check(Path(folder), *run) for run in runs.values()] for _ in range(ROUNDS + 1)]
    best = [min(times) for times in zip(*rounds[1:], strict=True)]  # The first round fills the caches.
    for label, seconds in zip(runs, best, strict=True):
        print(f"{label:24}{seconds:6.2f} s {seconds - best[0]:+6.2f} s {seconds / best[0]:5.1f}x")
    added = best[1] - best[0]
    print(f"A chain of {STEPS} steps adds {added:.2f} s; the budget is {BUDGET_SECONDS:.0f} s.")
    return 0 if added < BUDGET_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
