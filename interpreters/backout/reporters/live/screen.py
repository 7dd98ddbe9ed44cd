"""Keeps the boards of all live runs drawn, one under the other, since runs can nest or go side by side."""

import os
from collections.abc import Iterable
from io import StringIO
from threading import Event, Thread
from time import monotonic
from typing import TextIO

from rich.color import ColorSystem
from rich.console import Console
from rich.text import Text

from backout.reporters.live import layout
from backout.reporters.live.board import Board
from backout.reporters.live.drawing import ASCII, UNICODE, Pen
from backout.reporters.streams import encodable
from backout.reporters.terminal import terminal

_FRAME_INTERVAL = 0.08
# The cursor's line, and one of what scrolls above it.
_LINES_LEFT_FREE = 2


class Screen:
    """All but the constructor are called with the terminal's lock held."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.boards: list[Board] = []
        self.fault: Exception | None = None
        self._closed = Event()
        # Never given the stream: on a closed pipe rich exits the process, and diverts stdout.
        self._console = Console(file=StringIO())
        self._colours = None if os.environ.get("NO_COLOR") else ColorSystem.STANDARD
        self._glyphs = UNICODE if encodable(stream, UNICODE.spinner) == UNICODE.spinner else ASCII

    def start(self) -> None:
        Thread(target=self._animate, name="backout-screen", daemon=True).start()

    def stop(self) -> None:
        self._closed.set()

    def draw(self) -> None:
        columns, rows = self._size()
        room, lines = max(1, rows - _LINES_LEFT_FREE), list[Text]()
        # The newest first, so that what it does not need goes to the runs around it.
        for waiting, board in reversed(list(enumerate(self.boards[-room:], 1))):
            lines[:0] = layout.frame(Pen(board, self._glyphs, monotonic()), (room - len(lines)) // waiting)
        terminal.show([self._painted(line, columns) for line in lines])

    def write_record(self, board: Board) -> None:
        self.write(layout.record(Pen(board, self._glyphs, monotonic())))

    def write(self, lines: Iterable[Text]) -> None:
        terminal.write(self.stream, "".join(f"{self._painted(line)}\n" for line in lines))

    def _animate(self) -> None:
        while not self._closed.wait(_FRAME_INTERVAL):
            with terminal.lock:
                try:
                    if not self._closed.is_set():
                        self.draw()
                except Exception as error:
                    self.fault = error

    def _size(self) -> tuple[int, int]:
        columns, rows = os.get_terminal_size(self.stream.fileno())
        return columns or 80, rows or 24

    def _painted(self, line: Text, columns: int | None = None) -> str:
        if columns is not None:
            if self._glyphs is ASCII:  # Escapes are wider than what they stand for, so they are made before cropping.
                pieces = line.render(self._console)
                line = Text.assemble(*((encodable(self.stream, text), style or "") for text, style, _ in pieces))
            # One column short: terminals differ in what they do once the last is written.
            line.truncate(max(1, columns - 1), overflow="crop" if self._glyphs is ASCII else "ellipsis")
        return "".join(
            style.render(text, color_system=self._colours) if style else text
            for text, style, _ in line.render(self._console)
        )


_screens: list[Screen] = []


def put_up(board: Board) -> Screen:
    with terminal.lock:
        stream = terminal.claim()
        try:
            if not _screens:
                screen = Screen(stream)
                screen.start()
                _screens.append(screen)
        except BaseException:
            terminal.release()
            raise
        _screens[0].boards.append(board)
        return _screens[0]


def take_down(screen: Screen, board: Board, last_words: Iterable[Text]) -> None:
    with terminal.lock:
        screen.boards.remove(board)
        try:
            screen.draw()
            screen.write_record(board)
            screen.write(last_words)
        finally:
            if not screen.boards:
                screen.stop()
                _screens.clear()
            terminal.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_screens.clear)
