"""Tells a run's reporters its events, so that nothing they do can decide the run."""

from collections.abc import Callable, Iterable
from threading import RLock

from backout_core.events import Event, Reporter
from backout_core.notices import Notice
from backout_core.text import describe


class Broadcast:
    """A reporter that has `for_run()` is asked there for one that serves this run alone."""

    def __init__(self, reporters: Iterable[Reporter], on_interrupt: Callable[[BaseException], None]) -> None:
        self._lock = RLock()
        self._on_interrupt = on_interrupt
        self._faults: dict[int, Notice] = {}
        self.reporters: list[Reporter] = []
        for reporter in reporters:
            try:
                self.reporters.append(reporter.for_run() if hasattr(reporter, "for_run") else reporter)
            except Exception as error:
                self._blame(reporter, error)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        return tuple(self._faults.values())

    def emit(self, event: Event) -> None:
        with self._lock:
            for reporter in self.reporters:
                try:
                    reporter.report(event)
                except KeyboardInterrupt as interrupt:
                    self._on_interrupt(interrupt)
                except BaseException as error:  # SystemExit too: rich exits the process on a closed pipe.
                    self._blame(reporter, error)

    def close(self) -> None:
        """Drop what detached tries say from now on."""
        self.reporters = []

    def _blame(self, reporter: Reporter, error: BaseException) -> None:
        message = f"reporter {type(reporter).__name__} raised {describe(error)}"
        self._faults.setdefault(id(reporter), Notice("reporter-fault", message, "its output is incomplete"))
