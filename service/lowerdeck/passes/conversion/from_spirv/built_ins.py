"""The values of the built-in variables in a shader that is launched."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from lowerdeck.dialects import llvm, spirv
from lowerdeck.dialects.spirv.types import INTEGERS, lanes
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import VectorType, scalar_of
from lowerdeck.passes.conversion.from_spirv.converter import unsupported
from lowerdeck.passes.conversion.from_spirv.device import KernelConverter


def _along(register: str, cv: KernelConverter, type: Type) -> list[Value]:
    return [cv.register(f"{register}.{axis}", type) for axis in "xyz"]


def _global_size(cv: KernelConverter, type: Type) -> list[Value]:
    pairs = zip(_along("nctaid", cv, type), _along("ntid", cv, type), strict=True)
    return [cv.like(llvm.MulOp, *pair) for pair in pairs]


def _global_id(cv: KernelConverter, type: Type) -> list[Value]:
    triples = zip(*(_along(register, cv, type) for register in ("ctaid", "ntid", "tid")), strict=True)
    return [cv.like(llvm.AddOp, cv.like(llvm.MulOp, group, size), local) for group, size, local in triples]


def _linear(cv: KernelConverter, ids: Sequence[Value], sizes: Sequence[Value]) -> Value:
    row = cv.like(llvm.AddOp, cv.like(llvm.MulOp, ids[2], sizes[1]), ids[1])
    return cv.like(llvm.AddOp, cv.like(llvm.MulOp, row, sizes[0]), ids[0])


def _mask(relation: str, cv: KernelConverter, type: Type) -> list[Value]:
    """The lanes whose id has this relation to the current one. All 32 are in the first word."""
    if relation == "Eq":
        mask = cv.arith(llvm.ShlOp, cv.word(1), cv.lane())
    else:
        below = cv.lanes_below(inclusive=relation in ("Le", "Gt"))
        mask = below if relation in ("Lt", "Le") else cv.arith(llvm.XOrOp, below, -1)
    return [cv.resize(mask, type, is_signed=False), *[cv.constant(0, type)] * 3]


# Each gives the components, in the variable's own integer type.
Reader = Callable[[KernelConverter, Type], list[Value]]


def _word(read: Callable[[KernelConverter], Value]) -> Reader:
    return lambda cv, type: [cv.resize(read(cv), type, is_signed=False)]


_BUILT_INS: dict[str, Reader] = {
    "LocalInvocationId": partial(_along, "tid"),
    "WorkgroupId": partial(_along, "ctaid"),
    "WorkgroupSize": partial(_along, "ntid"),
    "EnqueuedWorkgroupSize": partial(_along, "ntid"),
    "NumWorkgroups": partial(_along, "nctaid"),
    "GlobalInvocationId": _global_id,
    "GlobalSize": _global_size,
    "GlobalOffset": lambda cv, type: [cv.constant(0, type)] * 3,
    "LocalInvocationIndex": _word(KernelConverter.thread_number),
    "GlobalLinearId": lambda cv, type: [_linear(cv, _global_id(cv, type), _global_size(cv, type))],
    "SubgroupSize": _word(KernelConverter.warp_size),
    "SubgroupMaxSize": _word(KernelConverter.warp_size),
    "SubgroupId": _word(KernelConverter.warp_number),
    "SubgroupLocalInvocationId": _word(KernelConverter.lane),
    "NumSubgroups": _word(KernelConverter.warp_count),
    "NumEnqueuedSubgroups": _word(KernelConverter.warp_count),
    **{f"Subgroup{relation}Mask": partial(_mask, relation) for relation in ("Eq", "Ge", "Gt", "Le", "Lt")},
}
_SHAPES = {1: "an integer", 3: "three integers", 4: "four integers"}


def built_in(cv: KernelConverter, variable: spirv.GlobalVariableOp, name: str) -> Value:
    written = variable.type.pointee
    if name not in _BUILT_INS:
        raise unsupported(variable, f"is the built-in {name[:40]}", f"a compute shader has {', '.join(_BUILT_INS)}")
    is_integer = INTEGERS.accepts(written)
    type = cv.types.convert(written) if is_integer else cv.lane_mask
    components = _BUILT_INS[name](cv, scalar_of(type))
    if not is_integer or lanes(written) != len(components):
        raise variable.error(f"is {name}, which is {_SHAPES[len(components)]}, not {written}")
    return cv.composite(type, components) if isinstance(type, VectorType) else components[0]
