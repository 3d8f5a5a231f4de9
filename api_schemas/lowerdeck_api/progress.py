"""One line on standard error that shows a long step, and is erased when the step ends."""

import os
import sys
import threading
import time
from contextlib import suppress
from typing import Self

DELAY_S = 1.0
_REFRESH_S = 0.2
_LINE = threading.Lock()  # concurrent steps take turns


def is_terminal() -> bool:
    with suppress(AttributeError, ValueError):  # it may be None, or closed
        return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    return False


class Progress:
    """A `with` block around the step. With no label it shows nothing. Set `done` as the bytes go."""

    def __init__(self, label: str | None, total: int = 0) -> None:
        self.done = 0
        self._label = label
        self._total = total
        self._drawing: tuple[threading.Thread, threading.Event] | None = None

    def __enter__(self) -> Self:
        if self._label is not None:
            ended = threading.Event()
            self._drawing = threading.Thread(target=self._draw, args=(ended, time.monotonic()), daemon=True), ended
            self._drawing[0].start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawing is not None:
            self._drawing[1].set()
            self._drawing[0].join()

    def _draw(self, ended: threading.Event, start: float) -> None:
        pause_s = DELAY_S
        while not ended.wait(pause_s):
            pause_s = _REFRESH_S
            if _LINE.acquire(blocking=False):
                while not ended.is_set():
                    sizes = f"{self.done / 1e6:,.0f} of {self._total / 1e6:,.0f} MB, " if self._total else ""
                    _replace_line(f"lowerdeck: {self._label}: {sizes}{time.monotonic() - start:.0f} s")
                    ended.wait(_REFRESH_S)
                _replace_line("")
                _LINE.release()


def _replace_line(text: str) -> None:
    with suppress(OSError, ValueError):
        print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
