"""A worker machine's copies of blobs, in a temporary folder. The least recently used go first."""

import fcntl
import os
import shutil
import tempfile
import time
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

from lowerdeck.workers.blob_store import BlobKey, remove_abandoned, using_disk

PLACE = "the worker's temporary folder (TMPDIR)"
PREFIX = "lowerdeck-blobs-"
TIME_TO_OPEN_S = 2  # for the worker process that has just been given a copy's path


class _Copy(NamedTuple):
    path: Path
    size: int
    used: float


class BlobCopies:
    """The folder is made on first use. One that a killed process left is removed then."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._copies: OrderedDict[BlobKey, _Copy] = OrderedDict()
        self._folder: tuple[Path, int] | None = None

    def find(self, key: BlobKey) -> Path | None:
        copy = self._copies.pop(key, None)
        if copy is None or not copy.path.exists():
            return None
        self._copies[key] = copy._replace(used=time.monotonic())
        return copy.path

    def new_file(self) -> Path:
        with using_disk(PLACE):
            if self._folder is None or not self._folder[0].exists():
                self.close()
                remove_abandoned(Path(tempfile.gettempdir()).glob(f"{PREFIX}*"))
                folder = Path(tempfile.mkdtemp(prefix=PREFIX))
                self._folder = folder, os.open(folder, os.O_RDONLY)
                fcntl.flock(self._folder[1], fcntl.LOCK_EX)
            descriptor, name = tempfile.mkstemp(dir=self._folder[0])
        os.close(descriptor)
        return Path(name)

    def add(self, key: BlobKey, file: Path, size: int) -> Path:
        """Takes over a file from `new_file`, and returns the copy's path."""
        if earlier := self.find(key):
            file.unlink()
            return earlier
        self.make_room(size)
        self._copies[key] = _Copy(file.rename(file.with_name("-".join(key))), size, time.monotonic())
        return self._copies[key].path

    def make_room(self, size: int) -> None:
        size += sum(copy.size for copy in self._copies.values())
        for key, copy in list(self._copies.items()):
            if size <= self._capacity or time.monotonic() - copy.used < TIME_TO_OPEN_S:
                break
            self._copies.pop(key).path.unlink(missing_ok=True)
            size -= copy.size

    def close(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder[0], ignore_errors=True)
            os.close(self._folder[1])
        self._folder = None
        self._copies.clear()
