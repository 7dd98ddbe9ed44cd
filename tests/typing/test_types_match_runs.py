"""Runs the correct cases, to hold the plugin's idea of a context against the real one."""

import inspect
import re
import runpy
import typing
from collections.abc import Mapping
from pathlib import Path

import pytest

from backout import RollbackContext, Script, Step, StepContext

from .mypy_cases import CASES, expectations

CASES_THAT_RUN = [path for path in sorted(CASES.glob("correct_*.py")) if "ctx_of(" in path.read_text()]


def keys_of(revealed: str) -> list[str]:
    """The outermost keys of a type written `{a: int, b?: {c: str}}`, with their question marks."""
    inside = revealed[1:-1]
    while (flatter := re.sub(r"\{[^{}]*\}", "", inside)) != inside:
        inside = flatter
    return re.findall(r"(\w+\??):", inside)


@pytest.mark.parametrize("case", CASES_THAT_RUN, ids=lambda path: path.stem)
def test_a_run_leaves_the_keys_that_mypy_reveals(case: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    seen: dict[int, object] = {}

    def record(value: object) -> object:
        seen[inspect.stack(0)[1].lineno] = value
        return value

    monkeypatch.setattr(typing, "reveal_type", record)
    monkeypatch.setattr("sys.argv", [case.name])
    monkeypatch.syspath_prepend(CASES)
    runpy.run_path(str(case))

    compared = [
        (expected.line, keys_of(expected.text), set(value))
        for expected in expectations(case.read_text())
        if isinstance(value := seen.get(expected.line), Mapping) and re.fullmatch(r"\{.*\}", expected.text)
    ]
    assert compared
    for line, keys, real in compared:
        assert {key for key in keys if not key.endswith("?")} <= real <= {key.rstrip("?") for key in keys}, line


@pytest.mark.parametrize(
    ("generic", "count"), [(Script, 1), (Script, 2), (Step, 1), (Step, 2), (StepContext, 2), (RollbackContext, 3)]
)
def test_the_public_annotations_can_be_evaluated_with_their_defaults_left_out(generic: typing.Any, count: int) -> None:
    assert typing.get_args(generic[(int,) * count])[:count] == (int,) * count
