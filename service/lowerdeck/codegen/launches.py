"""Describes the kernels that are compiled for the cpu device, and the launches that an NVIDIA GPU accepts.

The passes and the sandboxed child share this module, so it uses only the standard library.
The limits are those of the table of compute capabilities in the CUDA C++ Programming Guide.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.codegen.block_accesses import BlockAccesses

QUEUE = 1
"""CU_STREAM_LEGACY, the driver's other name for the default stream. A device does not wait for work that goes there."""
MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_CLUSTER = 8  # blocks; some chips allow more, if asked
MAX_PARAMETER_BYTES = 4096
MAX_STATIC_SHARED_BYTES = 48 * 1024
MAX_PRIVATE_BYTES = 512 * 1024

_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 120: 99, 121: 99}
_SHARED_KIB |= dict.fromkeys((90, 100, 101, 103, 110), 227)


def shared_limit(chip: str) -> int:
    """The bytes of shared memory that a block may have, static and dynamic together."""
    return 1024 * _SHARED_KIB.get(int(chip.strip("sm_af")), MAX_STATIC_SHARED_BYTES // 1024)


def fingerprint(code: bytes) -> str:
    """Identifies a module: at run time, a program refers to one only by its PTX."""
    return hashlib.sha256(code).hexdigest()


class SuspensionPoint(NamedTuple):
    """A place in a kernel where a thread waits: for its whole block, or for some lanes of its warp."""

    number: int
    in_warp: bool
    line: int
    column: int


class Kernel(NamedTuple):
    """A kernel that has been compiled for the cpu device. `symbol` is the function that launches it."""

    name: str
    parameters: int
    max_threads: int
    max_dynamic_shared: int
    required_block: Sequence[int] | None
    compiled_for: Sequence[int] | None
    """The block shape that it is specialised for, if every launch in the program uses the same one."""
    symbol: str = ""
    points: Sequence[SuspensionPoint] = ()
    accesses: BlockAccesses | None = None
    """If its blocks can run on threads. `symbol` then runs one task: see `Grid.write_task`."""


class Launch(NamedTuple):
    grid: Sequence[int]
    block: Sequence[int]
    shared_bytes: int
    cluster: Sequence[int] = ()

    def problem(self) -> str | None:
        """Why a GPU would refuse this launch of any kernel, or None."""
        for noun, sizes, limits in (("grid", self.grid, MAX_GRID), ("block", self.block, MAX_BLOCK)):
            for axis, size, most in zip("xyz", sizes, limits, strict=True):
                if not 1 <= size <= most:
                    return f"the {noun}'s size in {axis} is {size:,}, and a GPU takes 1 to {most:,}"
        if self.shared_bytes < 0:
            return f"it asks for {self.shared_bytes:,} bytes of dynamic shared memory"
        if (threads := math.prod(self.block)) > MAX_THREADS:
            return f"a block of {spell(self.block)} has {threads:,} threads, and a GPU takes at most {MAX_THREADS:,}"
        if min(self.cluster, default=1) < 1 or math.prod(self.cluster) > MAX_CLUSTER:
            return f"a cluster is {spell(self.cluster)}, and a GPU takes 1 to {MAX_CLUSTER} blocks in one"
        if any(size % part for size, part in zip(self.grid, self.cluster, strict=False)):
            return f"the grid of {spell(self.grid)} blocks is no whole number of clusters of {spell(self.cluster)}"
        return None

    def problem_for(self, kernel: Kernel) -> str | None:
        if (threads := math.prod(self.block)) > kernel.max_threads:
            return f"a block has {threads:,} threads, and the kernel is declared for at most {kernel.max_threads:,}"
        for shape in filter(None, (kernel.required_block, kernel.compiled_for)):
            if list(shape) != list(self.block):
                return f"the block is {spell(self.block)}, and the kernel is made for {spell(shape)}"
        if self.shared_bytes > (most := kernel.max_dynamic_shared):
            return (
                f"it asks for {self.shared_bytes:,} bytes of dynamic shared memory, and the GPU has room for {most:,}"
            )
        return None


def spell(coordinates: Sequence[int]) -> str:
    return f"({', '.join(map(str, coordinates))})"
