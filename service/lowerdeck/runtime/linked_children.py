"""Children that have linked an image in advance, and wait for its next call."""

from __future__ import annotations

import time
from collections import OrderedDict

from lowerdeck.runtime.processes import Child
from lowerdeck.runtime.protocol import AWAIT_CALL_S

_MOST = 4


class LinkedChildren:
    """At most one child for each of the last few images that were used. A child that waits too long ends by itself."""

    def __init__(self) -> None:
        self._recent: OrderedDict[str, tuple[Child, float] | None] = OrderedDict()

    def take(self, image: str) -> Child | None:
        if (waiting := self._recent.get(image)) is None:
            return None
        self._recent[image], (child, forked_at) = None, waiting
        if time.monotonic() - forked_at < AWAIT_CALL_S:
            return child
        child.close()
        return None

    def note_call(self, image: str) -> bool:
        """Whether the image is in use often enough that a child forked for it now would still be here next time."""
        was_recent = image in self._recent
        self._recent.setdefault(image)
        self._recent.move_to_end(image)
        if len(self._recent) > _MOST and (oldest := self._recent.popitem(last=False)[1]):
            oldest[0].close()
        return was_recent

    def put(self, image: str, child: Child) -> None:
        """The image has none at present."""
        self.note_call(image)
        self._recent[image] = child, time.monotonic()

    def close(self) -> None:
        for child, _ in filter(None, self._recent.values()):
            child.close()
        self._recent.clear()
