"""Reporters show a run, or pass it on. Give `run` one as `reporter`, or a list of several."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from backout.reporters.plain import PlainReporter
from backout.reporters.streams import is_screen
from backout_core.events import Reporter

# These need rich, logging, JSON or OpenTelemetry, so they load on first use.
_LAZY = {
    "JsonLinesReporter": "backout.reporters.json_lines",
    "LiveReporter": "backout.reporters.live.reporter",
    "LoggingReporter": "backout.reporters.to_logging",
    "OpenTelemetryReporter": "backout.reporters.telemetry",
}

if TYPE_CHECKING:
    from backout.reporters.json_lines import JsonLinesReporter
    from backout.reporters.live.reporter import LiveReporter
    from backout.reporters.telemetry import OpenTelemetryReporter
    from backout.reporters.to_logging import LoggingReporter
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'backout.reporters' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})


def default_reporter() -> Reporter:
    """The reporter of a run that names none: the live view if stderr is a terminal, and otherwise plain lines."""
    if not is_screen(sys.stderr):
        return PlainReporter()
    from backout.reporters.live.reporter import LiveReporter

    return LiveReporter()


__all__ = [
    "JsonLinesReporter",
    "LiveReporter",
    "LoggingReporter",
    "OpenTelemetryReporter",
    "PlainReporter",
    "default_reporter",
]
