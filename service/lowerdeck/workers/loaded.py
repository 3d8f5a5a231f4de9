"""The images of the programs that are loaded on this machine.

The pool's process holds their descriptors and never reads them. So all its workers share one copy, which outlives any
of them. A program has more than one image if its runs need entries or checks that the first lacks.
"""

import asyncio
import os
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

MOST_OF_ONE_PROGRAM = 8
MOST_IMAGES = 256  # each takes a descriptor


class LoadedPrograms:
    def __init__(self, capacity: int) -> None:
        self.size = 0
        self.on_change: Callable[[], object] = lambda: None
        """Called when a program comes or goes."""
        self._capacity = capacity
        self._count = 0
        self._images: OrderedDict[str, list[int]] = OrderedDict()  # the least recently used first
        self._compiling: dict[str, asyncio.Event] = {}

    def programs(self) -> set[str]:
        return set(self._images)

    def use(self, program: str) -> list[int]:
        """Its descriptors, which may be closed at the next `await`."""
        if program in self._images:
            self._images.move_to_end(program)
        return self._images.get(program, [])

    def add(self, program: str, image: int) -> None:
        """Takes over the descriptor. The newest image is kept even if it alone is over the capacity."""
        images = self._images.setdefault(program, [])
        self._images.move_to_end(program)
        images.append(image)
        self.size += os.fstat(image).st_size
        self._count += 1
        if len(images) > MOST_OF_ONE_PROGRAM:
            self._drop_oldest(program)
        while self._count > 1 and (self.size > self._capacity or self._count > MOST_IMAGES):
            self._drop_oldest(next(iter(self._images)))
        if compiled := self._compiling.pop(program, None):
            compiled.set()
        self.on_change()

    def forget(self, program: str) -> None:
        while program in self._images:
            self._drop_oldest(program)
        self.on_change()

    def close(self) -> None:
        for program in self.programs():
            self.forget(program)

    @asynccontextmanager
    async def one_compile(self, program: str) -> AsyncIterator[None]:
        """If the program is not loaded, lets one run go ahead, and holds the others until that has compiled it."""
        while compiled := self._compiling.get(program):
            await compiled.wait()
        ours = asyncio.Event()
        if program not in self._images:
            self._compiling[program] = ours
        try:
            yield
        finally:
            if self._compiling.get(program) is ours:
                self._compiling.pop(program).set()

    def _drop_oldest(self, program: str) -> None:
        image = self._images[program].pop(0)
        if not self._images[program]:
            del self._images[program]
        self.size -= os.fstat(image).st_size
        self._count -= 1
        os.close(image)
