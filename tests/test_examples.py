import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from backout.testing import rehearse

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("release", ["undo   Go live::switch symlink", "The folder and the database are as they were."]),
        ("orders", ["booked: parcel", "refused: no courier", "timed out", "still held: ['lamp'], charges: 1"]),
        ("regions", ["first run: build success", "second run: build cached"]),
    ],
)
def test_an_example_does_what_it_says(name, expected):
    done = subprocess.run([sys.executable, EXAMPLES / f"{name}.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line for line in expected if line not in done.stdout] == []


def test_the_release_survives_a_rehearsal():
    example = runpy.run_path(str(EXAMPLES / "release.py"))
    with tempfile.TemporaryDirectory() as scratch:
        site = example["scratch_site"](Path(scratch), health="ok")
        assert rehearse(example["release"], site, observe=lambda: example["observe"](site), twice=True).runs == 6
