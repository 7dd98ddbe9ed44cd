"""Reporters show a run, or pass it on. Give `run` one as `reporter`, or a list of several."""

from importlib import import_module
from typing import TYPE_CHECKING

from backout.reporters.plain import PlainReporter
from backout_core.events import Reporter

# These need rich, logging, JSON or OpenTelemetry, so they load on first use.
_LAZY: dict[str, str] = {}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'backout.reporters' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)


def default_reporter() -> Reporter:
    """The reporter of a run that names none."""
    return PlainReporter()


__all__ = ["PlainReporter", "default_reporter"]
