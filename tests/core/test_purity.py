import subprocess
import sys

import pytest


def loaded_by(code):
    program = f"import sys; before = set(sys.modules); {code}; print(*set(sys.modules) - before)"
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    return {name.partition(".")[0] for name in output.split()}


HEAVY = {
    "asyncio",
    "sqlite3",
    "rich",
    "questionary",
    "prompt_toolkit",
    "cattrs",
    "pydantic",
    "filelock",
    "temporalio",
    "mypy",
}


@pytest.mark.parametrize(
    "code", ["import backout", "import backout as b; b.run(b.Script('s').add_step('a', lambda s: 1), silent=True)"]
)
def test_importing_and_a_plain_run_load_no_heavy_library(code):
    loaded = loaded_by(code)
    assert "backout_core" in loaded and not loaded & HEAVY


def test_every_public_name_can_be_imported():
    import backout

    assert all(getattr(backout, name) for name in backout.__all__) and set(backout.__all__) <= set(dir(backout))
