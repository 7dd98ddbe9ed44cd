"""Catches what a program prints and logs while a frame or a prompt is on the screen."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from threading import get_ident
from typing import Any, TextIO

from backout.reporters.streams import same_terminal


class LineCatcher:
    """Stands in for a stream, and passes on whole lines, so that threads do not mix theirs."""

    def __init__(self, original: TextIO, write: Callable[[TextIO, str], None]) -> None:
        self.original = original
        self._write = write
        self._unfinished: dict[int, str] = {}
        self._catching = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def write(self, text: str) -> int:
        if not self._catching:  # Somebody kept hold of it.
            return self.original.write(text)
        lines, newline, rest = (self._unfinished.get(get_ident(), "") + text).rpartition("\n")
        self._unfinished.pop(get_ident(), None)
        if rest := rest[max(rest.rfind("\r", 0, -1), 0) :]:  # Only the last state of a line that redraws itself.
            self._unfinished[get_ident()] = rest
        if newline:
            self._write(self.original, lines + newline)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def release(self) -> str:
        """Stop catching. Returns the lines that were never finished."""
        self._catching = False
        return "".join(f"{rest}\n" for rest in self._unfinished.copy().values())


class Redirection:
    """Replaces `sys.stdout`, `sys.stderr` and the streams of logging's handlers, where they lead to the terminal."""

    def __init__(self, terminal: TextIO, write: Callable[[TextIO, str], None]) -> None:
        self._replaced: list[tuple[object, str, LineCatcher]] = []
        for holder, name in [(sys, "stdout"), (sys, "stderr"), *((handler, "stream") for handler in _handlers())]:
            stream = vars(holder).get(name)
            if stream is not None and same_terminal(stream, terminal):
                catcher = LineCatcher(original_of(stream), write)
                setattr(holder, name, catcher)
                self._replaced.append((holder, name, catcher))

    def undo(self) -> str:
        """Put the streams back. Returns the lines that were never finished."""
        for holder, name, catcher in self._replaced:
            if getattr(holder, name) is catcher:
                setattr(holder, name, catcher.original)
        return "".join(catcher.release() for _, _, catcher in self._replaced)


def original_of(stream: TextIO | LineCatcher) -> TextIO:
    return stream.original if isinstance(stream, LineCatcher) else stream


def _handlers() -> Iterator[logging.Handler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    handlers = {handler for logger in loggers if isinstance(logger, logging.Logger) for handler in logger.handlers}
    return (handler for handler in handlers if isinstance(handler, logging.StreamHandler))
