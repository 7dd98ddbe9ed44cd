"""Makes unwinding.svg: runs a failing script in a pseudo-terminal, and draws the screen in mid-unwind.

Needs the `test` extra. Run it as `python docs/make_picture.py`.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any

import pexpect
import pyte

from backout import Retry, RollbackContext, Script, StepContext, run

COLUMNS, ROWS = 88, 24
MOMENT = "60%"
CELL_WIDTH, CELL_HEIGHT, MARGIN = 9, 21, 22
COLOURS = {
    "default": "#e6edf3",
    "faint": "#8b949e",
    "red": "#ff7b72",
    "green": "#56d364",
    "brown": "#e3b341",
    "blue": "#79c0ff",
    "magenta": "#d2a8ff",
    "cyan": "#56d4dd",
}
FONTS = "ui-monospace, SFMono-Regular, Menlo, Consolas, 'DejaVu Sans Mono', monospace"


def taking(seconds: float, note: str = "") -> Callable[[Any], None]:
    def work(context: Any) -> None:
        time.sleep(seconds)
        if note:
            context.note(note)

    return work


def smoke_test(s: StepContext) -> None:
    time.sleep(0.3)
    s.warn(f"GET /health answered 503 (try {s.attempt})")
    raise ConnectionError("/health answered 503")


def restore(r: RollbackContext) -> None:
    r.status("restoring the snapshot")
    with r.progress(40, "tables") as bar:
        for _ in range(24):
            time.sleep(0.05)
            bar.advance()
        r.signal.wait(30)


def release() -> None:
    run(
        Script[None]("release")
        .add_phase("Build")
        .add_step("run tests", taking(1.2, "412 passed"))
        .add_step("upload build", taking(0.8, "v2.4.0"), rollback=taking(0.1))
        .add_phase("Deploy")
        .add_step("migrate database", taking(0.9), rollback=restore)
        .add_step("start servers", taking(1.1), rollback=taking(0.6, "3 servers stopped"))
        .add_step("switch traffic", taking(0.2), rollback=taking(0.2, "back on v2.3.1"))
        .add_phase("Verify")
        .add_step("smoke test", smoke_test, retry=Retry(3, delay=0.3))
        .add_step("announce", taking(0.1))
    )


class Screen(pyte.Screen):
    def select_graphic_rendition(self, *attrs: int, **options: Any) -> None:
        # pyte does not know faint text, so italics stand for it.
        super().select_graphic_rendition(*(3 if attr == 2 else attr for attr in attrs))


def screen_in_mid_unwind() -> Screen:
    screen = Screen(COLUMNS, ROWS)
    stream = pyte.Stream(screen)
    env = {**os.environ, "TERM": "xterm-256color", "NO_COLOR": "", "PYTHONIOENCODING": "utf-8"}
    stream.feed("$ python release.py\r\n")
    with pexpect.spawn(
        sys.executable, [__file__, "run"], dimensions=(ROWS, COLUMNS), env=env, encoding="utf-8"
    ) as child:
        while screen.cursor.hidden or MOMENT not in "".join(screen.display):
            stream.feed(child.read_nonblocking(1 << 16, timeout=30))
    return screen


def texts(screen: Screen, row: int) -> Iterator[str]:
    """Each word is placed by itself, and each symbol, so that the columns hold in any font."""

    def look(column: int) -> tuple[str, bool, object]:
        cell = screen.buffer[row][column]
        word = cell.data != " " if cell.data.isascii() else column + 2
        return COLOURS["faint" if cell.italics else cell.fg], cell.bold, word

    y = MARGIN + row * CELL_HEIGHT + 15
    for (colour, bold, _), group in groupby(range(COLUMNS), look):
        columns = list(group)
        text, x = "".join(screen.buffer[row][column].data for column in columns), MARGIN + columns[0] * CELL_WIDTH
        if text in ("━", "─"):
            thickness = 4 if text == "━" else 2
            yield f'<path d="M{x} {y - 5}h{CELL_WIDTH}" stroke="{colour}" stroke-width="{thickness}"/>'
        elif text.strip():
            weight = ' font-weight="bold"' if bold else ""
            yield f'<text x="{x}" y="{y}" fill="{colour}"{weight}>{escape(text)}</text>'


def svg(screen: Screen) -> str:
    rows = len("\n".join(screen.display).rstrip().split("\n"))
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, rows * CELL_HEIGHT + 2 * MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        f' role="img" font-family="{FONTS}" font-size="15">',
        "<title>A release whose smoke test failed, undoing its steps in reverse</title>",
        f'<rect width="{width}" height="{height}" rx="10" fill="#0d1117"/>',
        *("".join(texts(screen, row)) for row in range(rows)),
        "</svg>",
    ]
    return "".join(f"{line}\n" for line in lines if line)


if __name__ == "__main__":
    if sys.argv[1:] == ["run"]:
        release()
    else:
        Path(__file__).with_name("unwinding.svg").write_text(svg(screen_in_mid_unwind()), encoding="utf-8")
