"""What the checker says."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.passes.checks.interface import Access, Failure, Kind


class Wording(NamedTuple):
    code: str
    message: str
    hint: str | None = None


FAILURES = {
    Failure.INDEX: Wording("out_of_bounds", "index {0} is outside dimension {1} of size {2}"),
    Failure.SLICE: Wording(
        "out_of_bounds", "the subview runs from index {0} to {1}, which is outside dimension {2} of size {3}"
    ),
    Failure.CAST_RANK: Wording("bad_cast", "the memref has rank {0}, and is cast to rank {1}"),
    Failure.CAST_SIZE: Wording("bad_cast", "dimension {0} has size {1}, and is cast to size {2}"),
    Failure.CAST_STRIDE: Wording(
        "bad_cast",
        "dimension {0} has stride {1}, and is cast to stride {2}",
        "a cast moves nothing: keep the strided layout, or copy to a new buffer",
    ),
    Failure.CAST_OFFSET: Wording(
        "bad_cast", "the memref has offset {0}, and is cast to offset {1}", "cast to a layout with 'offset: ?'"
    ),
    Failure.SIZES: Wording(
        "shape_mismatch", "dimension {0} of operand {1} has size {2}, but dimension {3} of operand {4} has size {5}"
    ),
    Failure.SUBSCRIPT: Wording(
        "shape_mismatch", "the loops reach index {0} in dimension {1} of operand {2}, which has size {3}"
    ),
    Failure.SPLIT: Wording(
        "shape_mismatch", "dimension {0} has size {1}, and is split into sizes whose product is {2}"
    ),
    Failure.DIVISION: Wording("division_by_zero", "{0} is divided by zero"),
    Failure.WIDE_DIVISION: Wording("division_by_zero", "integer division by zero"),
}

NOUNS = {
    Kind.UNKNOWN: "a buffer",
    Kind.HEAP: "a buffer",
    Kind.DEVICE: "a device buffer",
    Kind.MANAGED: "a host_shared buffer",
    Kind.KERNEL_HEAP: "a kernel's buffer",
    Kind.PRIVATE: "a private buffer",
    Kind.STACK: "a stack buffer",
    Kind.GLOBAL: "a global",
    Kind.DEVICE_GLOBAL: "a global",
    Kind.WORKGROUP: "a workgroup buffer",
    Kind.ARGUMENT: "an argument",
}

UNREGISTERED_HINT = "this faults on a GPU: copy it to a gpu.alloc with gpu.memcpy, or use gpu.host_register"
DEVICE_HINT = "this faults with a GPU: copy it back with gpu.memcpy, or allocate it host_shared"


def verb(how: int) -> str:
    return "atomically updates" if how & Access.ATOMIC else "writes" if how & Access.WRITE else "reads"


def race_hint(*, same_block: bool) -> str:
    if same_block:
        return "put a barrier between the two, give each thread its own element, or use an atomic"
    return "nothing orders the blocks of a launch: give each its own elements, use an atomic, or launch twice"
