"""The interface between instrumented code and the checker. runtime/checker/*.ll repeats these numbers."""

from __future__ import annotations

from enum import IntEnum, IntFlag, auto

PREFIX = "__check_"
THREAD_BITS = 10

# Who makes an access: one of these, or a thread's number in its block with the block's number above it.
HOST = -1
DRIVER = -2  # gpu.memcpy and gpu.memset, which reach both sides

# The 64-bit words of a buffer's record. registry.ll describes them.
RECORD_FIELDS = (
    *("start", "host_limit", "device_limit", "shadow", "size", "kind", "made_at", "freed_at", "cells", "shift"),
    *("link", "older", "states", "second_cells", "ended_by_scope"),
)

# The runtime's other names for the C allocator.
ALLOCATOR_ALIASES = {
    "_mlir_memref_to_llvm_alloc": "malloc",
    "_mlir_memref_to_llvm_aligned_alloc": "aligned_alloc",
    "_mlir_memref_to_llvm_free": "free",
    "mlirAlloc": "malloc",
    "mlirAlignedAlloc": "aligned_alloc",
    "mlirFree": "free",
    "mlirAlignedFree": "free",
}


class Kind(IntEnum):
    """The kind of a buffer."""

    UNKNOWN = 0
    HEAP = 1
    DEVICE = 2
    MANAGED = 3
    KERNEL_HEAP = 4
    PRIVATE = 5
    STACK = 6
    GLOBAL = 7
    DEVICE_GLOBAL = 8
    WORKGROUP = 9
    ARGUMENT = 10


class Access(IntFlag):
    READ = 0
    WRITE = 1
    ATOMIC = 2
    SAME = 4  # it writes what is there already
    NEEDS_VALUE = 8  # the bytes must have been set
    MAY_RACE = 16  # with another thread of the launch
    INTERLEAVED = 32  # the lanes of a warp may take turns between two barriers, as they do at a shuffle
    STREAMED = 64  # it may race with an asynchronous op
    BY_DRIVER = 128
    FREE = 256


class Failure(IntEnum):
    """Each has its message in runtime/checker/reports.py."""

    INDEX = auto()
    SLICE = auto()
    CAST_RANK = auto()
    CAST_SIZE = auto()
    CAST_STRIDE = auto()
    CAST_OFFSET = auto()
    SIZES = auto()
    SUBSCRIPT = auto()
    SPLIT = auto()
    DIVISION = auto()
    WIDE_DIVISION = auto()
    DIMENSION = auto()
    RESHAPE = auto()


FAILURE_VALUES = 6
ON_TENSOR = 1 << 8  # added to a failure whose op the user wrote on tensors


def pack_place(line: int, column: int) -> int:
    return line << 32 | column


def unpack_place(place: int) -> tuple[int, int]:
    return max(place >> 32, 1), max(place & 0xFFFFFFFF, 1)
