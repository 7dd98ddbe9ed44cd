"""The mypy plugin. Enable it with `plugins = ["backout_mypy"]`."""

from hashlib import sha256
from pathlib import Path

from backout_mypy.hooks import BackoutPlugin

# mypy drops its cache when this file or this value changes, and would not notice a change in the other modules.
__version__ = sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))).hexdigest()


def plugin(version: str) -> type[BackoutPlugin]:
    return BackoutPlugin
