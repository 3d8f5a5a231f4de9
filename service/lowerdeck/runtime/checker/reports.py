"""The wording of every report. Nothing else in the checks holds text that a user sees at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.codegen.checker_abi import ON_TENSOR, Access, Failure, Kind, unpack_place
from lowerdeck.codegen.launches import spell
from lowerdeck.ir.diagnostics import count
from lowerdeck.runtime.checker.records import Record
from lowerdeck.runtime.checker.streams import Task, Touch
from lowerdeck.runtime.child.utilities import ProgramFault

Note = tuple[str, int]
"""A message and its packed place."""

HOST_ACTOR = "this"


class Wording(NamedTuple):
    code: str
    message: str
    hint: str | None = None


FAILURES = {
    Failure.INDEX: Wording("out_of_bounds", "index {0} is outside dimension {1} of size {2}"),
    Failure.DIMENSION: Wording("out_of_bounds", "there is no dimension {0} in a {array} of rank {1}"),
    Failure.SLICE: Wording(
        "out_of_bounds", "the {part} runs from index {0} to {1}, which is outside dimension {2} of size {3}"
    ),
    Failure.CAST_RANK: Wording("bad_cast", "the {array} has rank {0}, and is cast to rank {1}"),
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
    Failure.RESHAPE: Wording("shape_mismatch", "the {array} has {1} elements, and is given a shape of {2}"),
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

_ON_STACK = (Kind.STACK, Kind.PRIVATE)
_DECLARED = (Kind.GLOBAL, Kind.DEVICE_GLOBAL, Kind.WORKGROUP)


def _report(code: str, message: str, place: int, notes: Sequence[Note] = (), hint: str | None = None) -> ProgramFault:
    placed = [(text, *unpack_place(at)) for text, at in notes if at]
    return ProgramFault(code, message, hint, place=unpack_place(place), notes=placed)


def thread_actor(thread: Sequence[int], block: Sequence[int]) -> str:
    return f"thread {spell(thread)} of block {spell(block)}"


def _verb(how: int) -> str:
    if how & Access.FREE:
        return "frees"
    return "atomically updates" if how & Access.ATOMIC else "writes" if how & Access.WRITE else "reads"


def _title(record: Record) -> str:
    return f"{NOUNS[Kind(record.kind)]} of {count(record.size, 'byte')}"


def _origin(record: Record) -> Note:
    return f"the buffer {'is declared' if record.kind in _DECLARED else 'was allocated'} here", record.made_at


def _ending(record: Record) -> tuple[str, str]:
    """How the buffer's lifetime ended: as a clause, and as a note."""
    if record.kind not in _ON_STACK:
        return "it was freed", "it was freed here"
    if record.ended_by_scope:
        return "its scope has ended", "it lasted only as long as this scope"
    return "its function has returned", "its function returned here"


def _history(record: Record) -> list[Note]:
    return [(_ending(record)[1], record.freed_at), _origin(record)]


def failed(failure: int, values: Sequence[int], actor: str, place: int) -> ProgramFault:
    code, template, hint = FAILURES[Failure(failure & ~ON_TENSOR)]
    array, part = ("tensor", "slice") if failure & ON_TENSOR else ("memref", "subview")
    message = template.format(*values, array=array, part=part)
    return _report(code, message + (f", in {actor}" if actor != HOST_ACTOR else ""), place, (), hint)


def use_after_free(record: Record, how: int, actor: str, place: int) -> ProgramFault:
    message = f"{actor} {_verb(how)} {_title(record) if record.size else 'a buffer'} after {_ending(record)[0]}"
    return _report("use_after_free", message, place, _history(record))


def dead_result(record: Record) -> ProgramFault:
    is_in_frame = record.kind == Kind.STACK and not record.ended_by_scope
    message = f"the entry returns {_title(record)} {'on its stack' if is_in_frame else f'after {_ending(record)[0]}'}"
    return _report("use_after_free", message, record.freed_at, [_origin(record)])


def outside_buffer(record: Record, offset: int, size: int, how: int, actor: str, place: int) -> ProgramFault:
    message = f"{actor} {_verb(how)} {count(size, 'byte')} at offset {offset} of {_title(record)}"
    return _report("out_of_bounds", message, place, _history(record))


def uninitialized_read(record: Record, offset: int, actor: str, place: int) -> ProgramFault:
    message = f"{actor} reads memory that was never set, at byte {offset} of {_title(record)}"
    return _report("uninitialized_read", message, place, _history(record))


def double_free(record: Record, actor: str, place: int) -> ProgramFault:
    return _report("double_free", f"{actor} frees {_title(record)} that is already freed", place, _history(record))


def invalid_free(record: Record, offset: int, way: int, actor: str, place: int) -> ProgramFault:
    if record.kind == Kind.UNKNOWN:
        what = "a global" if way == Kind.HEAP else "memory that gpu.alloc did not give"
    else:
        what = f"byte {offset} of {_title(record)}" if offset else _title(record)
    hint = "memref.dealloc frees what memref.alloc gave, and gpu.dealloc what gpu.alloc gave"
    return _report("invalid_free", f"{actor} cannot free {what}", place, _history(record), hint)


class Party(NamedTuple):
    """One of the two accesses of a race."""

    actor: str
    how: int
    place: int


def thread_race(record: Record, offset: int, second: Party, first: Party, *, same_block: bool) -> ProgramFault:
    other = f"{first.actor} {_verb(first.how)}"
    message = (
        f"{second.actor} {_verb(second.how)} byte {offset} of {_title(record)}, which {other},"
        " and nothing orders the two"
    )
    if same_block:
        hint = "put a barrier between the two, give each thread its own element, or use an atomic"
    else:
        hint = "nothing orders the blocks of a launch: give each its own elements, use an atomic, or launch twice"
    return _report("data_race", message, second.place, [(f"{other} it here", first.place), *_history(record)], hint)


def stream_race(record: Record, offset: int, second: Party, running: Task | None, first: Touch) -> ProgramFault:
    if second.how & Access.FREE:
        doing = f"{'ends the lifetime of' if record.kind in _ON_STACK else 'frees'} {_title(record)}"
    else:
        doing = f"{_verb(second.how)} byte {offset} of {_title(record)}"
    other = f"an asynchronous op {_verb(first.how)}"
    notes = [(f"{other} it here", first.place)]
    if first.task.place != first.place:
        notes.append(("that kernel is launched here", first.task.place))
    if running is not None and running.place != second.place:
        notes.append(("this kernel is launched here", running.place))
    hint = "add that op's token to the dependencies of this one" if running else "gpu.wait for that op's token first"
    message = f"{second.actor} {doing}, which {other}, and no token or wait orders the two"
    return _report("data_race", message, second.place, [*notes, _origin(record)], hint)


# Warnings.


def host_memory_in_kernel(record: Record, how: int, actor: str, place: int) -> ProgramFault:
    message = f"{actor} {_verb(how)} host memory that is not registered: {_title(record)}"
    hint = "this faults on a GPU: copy it to a gpu.alloc with gpu.memcpy, or use gpu.host_register"
    return _report("host_memory_in_kernel", message, place, _history(record), hint)


def device_memory_on_host(record: Record, how: int, place: int) -> ProgramFault:
    hint = "this faults with a GPU: copy it back with gpu.memcpy, or allocate it host_shared"
    return _report("device_memory_on_host", f"the host {_verb(how)} {_title(record)}", place, _history(record), hint)


def leak(buffers: int, total_bytes: int, place: int) -> ProgramFault:
    size = count(total_bytes, "byte")
    what = f"a buffer of {size} is" if buffers == 1 else f"{buffers} buffers of {size} in all are"
    return _report("leak", f"{what} allocated here and never freed", place, (), "free it on every path, or return it")
