"""Children that have linked an image in advance, and wait for its next calls."""

from __future__ import annotations

import os
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from lowerdeck.runtime.processes import Child
from lowerdeck.runtime.program import Linkable
from lowerdeck.runtime.protocol import AWAIT_CALL_S

_MOST_IMAGES = 4
# Calls that come faster than this would wait for a single child to link, so several are kept on their way.
_RAPID_S, _MOST_CHILDREN = 0.03, 3
_BACK_TO_BACK_S = 0.012


@dataclass
class _Queue:
    children: deque[tuple[Child, float]] = field(default_factory=deque)
    """Each with the time of its fork."""
    wanted: int = 1
    last_call: float = -_RAPID_S
    interval: float = _RAPID_S  # between the last two calls
    is_threaded: bool = False

    def close(self) -> None:
        while self.children:
            self.children.pop()[0].close()


class LinkedChildren:
    """For the last few images that were used. A child that waits too long ends by itself."""

    def __init__(self) -> None:
        self._recent: OrderedDict[str, _Queue] = OrderedDict()
        self._due: tuple[_Queue, int] | None = None

    def take(self, image: str) -> Child | None:
        if (queue := self._recent.get(image)) is None:
            return None
        now = time.monotonic()
        queue.interval, queue.last_call = now - queue.last_call, now
        queue.wanted = min(queue.wanted + 1, _MOST_CHILDREN) if queue.interval < _RAPID_S else 1
        while queue.children:
            child, forked_at = queue.children.popleft()
            if now - forked_at < AWAIT_CALL_S:
                return child
            child.close()
        return None

    def is_back_to_back(self, image: str) -> bool:
        return image in self._recent and self._recent[image].interval < _BACK_TO_BACK_S

    def note_call(self, image: str) -> bool:
        """Whether the image is in use often enough that a child forked for it now would still be here next time."""
        self._drop_due()
        was_recent = image in self._recent
        self._recent.setdefault(image, _Queue())
        self._recent.move_to_end(image)
        if len(self._recent) > _MOST_IMAGES:
            self._recent.popitem(last=False)[1].close()
        return was_recent

    def expect(self, image: Linkable) -> None:
        """Have the next `refill` fork for this image. Its descriptor need not stay open until then."""
        self.note_call(image.name)
        self._recent[image.name].is_threaded = image.is_threaded
        self._due = self._recent[image.name], os.dup(image.descriptor)

    def refill(self, fork: Callable[[int, bool], Child]) -> None:
        """`fork` takes the image's descriptor, and whether the child needs a thread pool."""
        if self._due is not None:
            queue, descriptor = self._due
            while len(queue.children) < queue.wanted:
                queue.children.append((fork(descriptor, queue.is_threaded), time.monotonic()))
            self._drop_due()

    def close(self) -> None:
        self._drop_due()
        while self._recent:
            self._recent.popitem()[1].close()

    def _drop_due(self) -> None:
        due, self._due = self._due, None
        if due is not None:
            os.close(due[1])
