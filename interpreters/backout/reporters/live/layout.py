"""Which lines of a board fit the window. The work depends on the window's height, not on the script's length."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

from rich.text import Text

from backout.reporters.live.board import Board, Phase, Row
from backout.reporters.live.drawing import Pen

# A longer script leaves behind only the steps that have something to say.
_MOST_STEPS_IN_RECORD = 100
_MOST_DETAILS = 12
# A phase's name, and a line for what is left out before and after: of its steps, and of the phases.
_LINES_AROUND_STEPS = 5


class _Folded(NamedTuple):
    phase: Phase


class _Gap(NamedTuple):
    indent: str
    number: int
    noun: str


_Entry: TypeAlias = Row | Phase | _Folded | _Gap


def frame(pen: Pen, height: int) -> list[Text]:
    """At most `height` lines. The running steps come first, then their details, then their neighbours."""
    board = pen.board
    heading = pen.heading()
    room = height - len(heading)
    if not board.rows:
        return heading[:height]
    focus = list(islice(board.active.values(), max(1, height))) or [board.rows[board.latest]]
    if room < _LINES_AROUND_STEPS + 1:
        return [*heading[: max(0, height - 1)], *map(pen.step, focus)][:height]
    tail = [pen.log("", line) for line in board.tail][-(room // 3) :][: room - _LINES_AROUND_STEPS - 1]
    room -= len(tail)
    focus = _fitting(board, focus, room)
    spare = room - min(_count(_outline(board, focus, 0)), len(board.rows) + len(board.phases))
    details = {row.index: pen.details(row, min(_MOST_DETAILS, spare // len(focus))) for row in focus}
    room -= sum(map(len, details.values()))
    if len(board.rows) + len(board.phases) <= room:
        entries = _everything(board)
    else:
        reach = bisect_left(range(1, room), True, key=lambda reach: _count(_outline(board, focus, reach)) > room)
        entries = _outline(board, focus, reach)
    return [*heading, *_drawn(pen, entries, details), *tail][:height]


def record(pen: Pen) -> list[Text]:
    """What stays on the screen when the run is over."""
    board = pen.board
    entries = _everything(board) if len(board.rows) <= _MOST_STEPS_IN_RECORD else _notable(board)
    details = {row.index: pen.details(row, _MOST_DETAILS) for row in board.rows if row.activity}
    return [*pen.heading(), *_drawn(pen, entries, details)]


def _fitting(board: Board, focus: list[Row], room: int) -> list[Row]:
    """As many of the running steps as there is room for."""
    more = bisect_left(range(2, len(focus) + 1), True, key=lambda n: _count(_outline(board, focus[:n], 0)) > room)
    return focus[: 1 + more]


def _everything(board: Board) -> Iterator[_Entry]:
    for phase in board.phases:
        yield phase
        yield from (board.rows[index] for index in phase.steps)


def _notable(board: Board) -> Iterator[_Entry]:
    for phase in board.phases:
        yield _Folded(phase)
        rows = (board.rows[index] for index in phase.steps)
        yield from (row for row in rows if row.note or row.error or row.in_doubt)


def _outline(board: Board, focus: Sequence[Row], reach: int) -> Iterator[_Entry]:
    """The focus, with up to `reach` steps and folded phases on either side. Steps run in one phase at a time."""
    current = focus[0].phase
    first, stop = max(0, current.number - reach), min(len(board.phases), current.number + reach + 1)
    yield from _phases_left_out(board, range(first), "earlier phase")
    yield from map(_Folded, board.phases[first : current.number])
    yield current
    at = current.steps.start
    for index in sorted(row.index for row in focus):
        near = range(max(at, index - reach), min(current.steps.stop, index + reach + 1))
        yield from _steps_left_out(board, range(at, near.start))
        yield from (board.rows[index] for index in near)
        at = near.stop
    yield from _steps_left_out(board, range(at, current.steps.stop))
    yield from map(_Folded, board.phases[current.number + 1 : stop])
    yield from _phases_left_out(board, range(stop, len(board.phases)), "later phase")


def _steps_left_out(board: Board, steps: range) -> Iterator[_Entry]:
    if steps:
        yield board.rows[steps[0]] if len(steps) == 1 else _Gap("  ", len(steps), "more step")


def _phases_left_out(board: Board, phases: range, noun: str) -> Iterator[_Entry]:
    if phases:
        yield _Folded(board.phases[phases[0]]) if len(phases) == 1 else _Gap("", len(phases), noun)


def _count(entries: Iterator[_Entry]) -> int:
    return sum(1 for _ in entries)


def _drawn(pen: Pen, entries: Iterator[_Entry], details: dict[int, list[Text]]) -> Iterator[Text]:
    for entry in entries:
        match entry:
            case Row():
                yield pen.step(entry)
                yield from details.get(entry.index, ())
            case Phase():
                yield pen.phase(entry)
            case _Folded(phase):
                yield pen.folded(phase)
            case _Gap(indent, number, noun):
                yield pen.gap(indent, number, noun)
