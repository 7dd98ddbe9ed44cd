"""Mutation testing of the planner and the machine, with mutmut, on a scratch copy.

    python tests/mutate.py [pattern ...]    # such as 'backout_core.machine.gates.*'

Fails if a mutant survives that equivalent_mutants.toml does not explain.
"""

import ast
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EQUIVALENT = ROOT / "tests" / "equivalent_mutants.toml"
MUTATED = ["planner", "planned", "preview", "scope", "hazards", "cache_rules", "outcomes", "unfinished", "machine/*"]
TESTS = ["tests/core/machine", "tests/core/test_planning.py"]
WORKERS = 2
# Pytest starts once for each mutant, so it loads nothing that these tests can do without.
SETTINGS = f"""
[tool.pytest.ini_options]
pythonpath = ["tests"]
addopts = "--import-mode=importlib --noconftest --assert=plain --tb=no -p no:cacheprovider"

[tool.mutmut]
source_paths = ["backout_core"]
also_copy = ["backout"]
only_mutate = {json.dumps([f"backout_core/{name}.py" for name in MUTATED])}
pytest_add_cli_args_test_selection = {json.dumps(TESTS)}
timeout_multiplier = 5.0
use_git_change_detection = false
"""


def run_mutmut(scratch, patterns):
    for folder in ("core/backout_core", "interpreters/backout", "tests"):
        shutil.copytree(ROOT / folder, scratch / Path(folder).name, ignore=shutil.ignore_patterns("__pycache__"))
    (scratch / "pyproject.toml").write_text(SETTINGS)
    command = [sys.executable, "-m", "mutmut", "run", "--max-children", str(WORKERS), *patterns]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"mutmut failed; do the tests pass unmutated?\n{done.stdout[-4000:]}{done.stderr[-4000:]}")


def mutants(scratch):
    """Each mutant's name, its status, its function's syntax tree, and the original's."""
    from mutmut.stats import status_by_exit_code

    for meta in sorted(scratch.glob("mutants/**/*.py.meta")):
        tree = ast.parse(meta.with_suffix("").read_text())
        functions = {node.name: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
        for name, code in json.loads(meta.read_text())["exit_code_by_key"].items():
            function = name.rpartition(".")[2]
            original = functions[function.rpartition("_")[0] + "_orig"]
            yield name, status_by_exit_code[code], functions[function], original


def label(name, mutant, original):
    """The function, and the innermost call, condition or statement that changed, as it reads in the mutant.

    Unlike mutmut's numbers, this stays the same when other code is edited.
    """
    module, _, function = name.removeprefix("backout_core.").rpartition("__mutmut_")[0].rpartition(".")
    shown = mutant
    while True:
        pairs = zip(ast.iter_child_nodes(mutant), ast.iter_child_nodes(original), strict=False)
        changed = [pair for pair in pairs if ast.dump(pair[0]) != ast.dump(pair[1])]
        if len(changed) != 1 or _shape(mutant) != _shape(original):
            break
        mutant, original = changed[0]
        if isinstance(mutant, ast.stmt | ast.arguments) or (
            isinstance(mutant, ast.Call | ast.BoolOp | ast.Compare | ast.IfExp) and type(mutant) is type(original)
        ):
            shown = mutant
    return f"{module}.{function[2:].replace('ǁ', '.')}: {ast.unparse(shown).splitlines()[0]}"


def _shape(node):
    return type(node), len(list(ast.iter_child_nodes(node)))


def main(patterns):
    # An entry excuses one mutant, so a second that reads the same is still reported.
    excuses = Counter(entry for group in tomllib.loads(EQUIVALENT.read_text())["group"] for entry in group["mutants"])
    score = Counter()
    with tempfile.TemporaryDirectory(prefix="backout-mutants-") as folder:
        run_mutmut(Path(folder), patterns)
        for name, status, mutant, original in mutants(Path(folder)):
            if patterns and not any(fnmatch(name, pattern) for pattern in patterns):
                continue
            if status == "killed":
                score[status] += 1
            elif excuses[text := label(name, mutant, original)] and status == "survived":
                excuses[text] -= 1
                score["equivalent"] += 1
            else:
                print(f"{status}: {text}")
                score[status if status == "timeout" else "surviving"] += 1
    for entry in () if patterns else excuses.elements():
        print(f"listed as equivalent, but no longer a survivor: {entry}")
    print(
        f"{score.total()} mutants: {score['killed']} killed, {score['timeout']} timed out, "
        f"{score['equivalent']} equivalent, {score['surviving']} surviving"
    )
    return 1 if score["surviving"] or not score["killed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
