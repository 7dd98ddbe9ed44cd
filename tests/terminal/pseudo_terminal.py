"""A Python program in a real pseudo-terminal, and the screen that a person would see."""

import os
import sys
import termios
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import pexpect
import pyte

PATIENCE = 30


class _Screen(pyte.HistoryScreen):
    reply: Callable[[str], object]

    def write_process_input(self, data: str) -> None:
        self.reply(data)


class Session:
    def __init__(self, program: Path, rows: int, columns: int, env: Mapping[str, str]) -> None:
        inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        self.folder = program.parent
        self.child = pexpect.spawn(
            sys.executable,
            [program.name],
            cwd=self.folder,
            dimensions=(rows, columns),
            env=inherited | {"TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8", **env},
            encoding="utf-8",
        )
        self.child.delaybeforesend = None
        self.child.ptyproc.delayafterclose = 0
        self.screen = _Screen(columns, rows, history=10_000)
        self.screen.reply = self.child.send
        self._stream = pyte.Stream(self.screen)
        self.raw = ""

    @property
    def visible(self) -> str:
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    @property
    def everything(self) -> str:
        """What has scrolled away, and what is visible."""
        columns = range(self.screen.columns)
        gone = ["".join(line[column].data for column in columns).rstrip() for line in self.screen.history.top]
        return "\n".join([*gone, self.visible])

    @property
    def restored(self) -> bool:
        """Whether typing would work as usual."""
        usual = termios.ECHO | termios.ICANON | termios.ISIG
        return termios.tcgetattr(self.child.child_fd)[3] & usual == usual and not self.screen.cursor.hidden

    def see(self, *texts: str) -> str:
        """Wait until all the texts are on the screen, and return the screen."""
        deadline = time.monotonic() + PATIENCE
        while True:
            mid_frame = self.screen.cursor.hidden and self.raw.rfind("\x1b[?25l\r\n") == self.raw.rfind("\x1b[?25l")
            visible = self.visible
            if not mid_frame and all(text in visible for text in texts):
                return visible
            assert self._read(deadline), f"never saw {texts} in:\n{self.everything}"

    def type(self, keys: str) -> None:
        self.child.send(keys)

    def open(self, gate: str) -> None:
        """Let the program past `wait_at(gate)`."""
        (self.folder / gate).touch()

    def wait_for_file(self, name: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not (self.folder / name).exists():
            assert time.monotonic() < deadline, f"the program never made {name}"
            time.sleep(0.005)

    def finish(self) -> int:
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        return self.child.wait()

    def _read(self, deadline: float) -> bool:
        try:
            text = self.child.read_nonblocking(1 << 16, timeout=max(0, deadline - time.monotonic()))
        except pexpect.EOF:
            return False
        except pexpect.TIMEOUT:
            text = ""
        assert time.monotonic() < deadline, f"gave up waiting at:\n{self.everything}"
        self.raw += text
        self._stream.feed(text)
        return True
