"""Every access to a stack allocation, if its address goes nowhere else and each access is to a known part."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.dialects import llvm, memref
from lowerdeck.dialects.affine.arithmetic import known, simplify
from lowerdeck.dialects.llvm.types import member_type
from lowerdeck.ir.interfaces import ElementAccess, IndexedAccess
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value

Path = tuple[int, ...]


class Access(NamedTuple):
    """A load or a store of the part at `path`: subscripts, or the indices of fields and elements."""

    op: ElementAccess
    path: Path
    type: Type


class Accesses(NamedTuple):
    type: Type  # of an element
    is_single: bool  # whether the allocation is one element that is only accessed whole
    accesses: Sequence[Access]
    plumbing: Sequence[Operation]  # address arithmetic and markers, which go with the allocation


def accesses_of(op: Operation) -> Accesses | None:
    if isinstance(op, memref.AllocaOp):
        return _of_buffer(op)
    return _of_pointer(op) if isinstance(op, llvm.AllocaOp) else None


def _of_buffer(op: memref.AllocaOp) -> Accesses | None:
    type, found = op.type, []
    if op.operands or type.layout is not None:  # a layout may give two subscripts one address
        return None
    shape = [size or 0 for size in type.shape]
    is_single = math.prod(shape) == 1
    for user, position in op.memref.operand_uses():
        if not isinstance(user, IndexedAccess) or not isinstance(user, ElementAccess):
            return None
        path = (0,) * type.rank if is_single else _subscripts(user)
        if position != user.accessed.position or path is None:
            return None
        if not all(0 <= index < size for index, size in zip(path, shape, strict=True)):
            return None
        found.append(Access(user, path, type.element))
    return Accesses(type.element, is_single, found, ())


def _subscripts(access: IndexedAccess) -> Path | None:
    map, indices = access.subscript_map, access.index_operands
    return _numbers([known(index) for index in indices] if map is None else simplify(map.results, map.dims, indices))


def _numbers(items: Sequence[int | Value | None]) -> Path | None:
    numbers = tuple(item for item in items if isinstance(item, int))
    return numbers if len(numbers) == len(items) else None


def _of_pointer(op: llvm.AllocaOp) -> Accesses | None:
    if op.size.constant_int != 1 or op.inalloca:
        return None
    markers = (llvm.INTRINSICS["lifetime.start"], llvm.INTRINSICS["lifetime.end"])
    found: list[Access] = []
    plumbing: list[Operation] = []
    pending: list[tuple[Value, Path]] = [(op.result, ())]
    while pending:
        pointer, path = pending.pop()
        for user, position in pointer.operand_uses():
            if isinstance(user, llvm.LoadOp | llvm.StoreOp):
                type = (user.results or user.operands)[0].type
                is_plain = not user.volatile and user.ordering == "not_atomic" and position == user.accessed.position
                if not is_plain or (place := _find(op.element_type, path, type)) is None:
                    return None
                found.append(Access(user, place, type))
            elif isinstance(user, llvm.GEPOp) and (place := _follow(op.element_type, path, user)) is not None:
                pending.append((user.result, place))
                plumbing.append(user)
            elif isinstance(user, markers):
                plumbing.append(user)
            else:
                return None
    return Accesses(op.element_type, not any(each.path for each in found), found, plumbing)


def _follow(whole: Type, path: Path, step: llvm.GEPOp) -> Path | None:
    indices = _numbers([index if isinstance(index, int) else index.constant_int for index in step.indices])
    if indices is None or step.result.type is not step.base.type:
        return None
    if not any(indices):
        return path
    start = _find(whole, path, step.element_type)
    if start is None or indices[0] != 0:
        return None
    return (*start, *indices[1:]) if member_type(whole, (*start, *indices[1:])) is not None else None


def _find(whole: Type, path: Path, wanted: Type) -> Path | None:
    """The part of a type that starts at the same address as the part at `path`."""
    while path and path[-1] == 0:
        path = path[:-1]
    while (type := member_type(whole, path)) is not None and type is not wanted:
        path = (*path, 0)
    return None if type is None else path
