"""Expands nvvm ops and libdevice calls into host ops and the primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lowerdeck.dialects import llvm, nvvm
from lowerdeck.dialects.target_intrinsics import TargetIntrinsic
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import I1, I32
from lowerdeck.passes.conversion.gpu_to_cpu import tensor_cores
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import (
    BLOCK,
    BLOCK_SIZE,
    GRID_SIZE,
    THREAD,
    CpuEmitter,
    Suspend,
    SuspendActiveLanes,
)

Expansion = Callable[[Any, CpuEmitter], Sequence[Value]]

_REGISTER_OPS = {definition.stem: definition for definition in nvvm.REGISTERS.values()}
_FLAGGED = llvm.StructType((I32, I1))

# These are exact, so LLVM's intrinsics give the same bits, and vectorise. The rest of libdevice is bound to libm.
_EXACT = {name: name for name in ("ceil", "copysign", "fabs", "floor", "fma", "nearbyint", "rint", "round", "sqrt")}
_EXACT |= {"trunc": "trunc", "fmax": "maxnum", "fmin": "minnum"}
# The test mask of llvm.is.fpclass for each function.
_CLASSES = {"isnanf": 3, "isnand": 3, "isinff": 516, "isinfd": 516, "finitef": 504, "isfinited": 504}


def expand_intrinsics(function: llvm.FuncOp, e: CpuEmitter) -> None:
    for op in function.walk():
        if expansion := _expansion_of(op):
            e.move_ahead_of(op)
            op.replace(expansion(op, e))


def _expansion_of(op: Operation) -> Expansion | None:
    if isinstance(op, llvm.CallOp):
        callee = op.callee or ""
        if callee == "__assertfail":
            return _failed_assertion
        return _CALLS.get(callee) if op.results else None
    if isinstance(op, llvm.InlineAsmOp):
        raise _unsupported(op, "is PTX, which")
    if isinstance(op, llvm.CallIntrinsicOp) and op.intrinsic.startswith("llvm.nvvm."):
        if op.intrinsic == "llvm.nvvm.activemask" and op.result_types == (I32,):
            return _active_lanes
        if op.intrinsic not in _REGISTER_OPS:
            raise _unsupported(op, f"calls {op.intrinsic}, which")
        return _EXPANSIONS[_REGISTER_OPS[op.intrinsic]]
    if isinstance(op, TargetIntrinsic) and type(op) not in _EXPANSIONS:
        raise _unsupported(op, "is an op that")
    return _EXPANSIONS.get(type(op))


def _unsupported(op: Operation, what: str) -> Exception:
    hint = "run it with the cuda device, or use only emit 'device_code'"
    return op.error(f"{what} the cpu device cannot run", code="unsupported", hint=hint)


def _exact(intrinsic: str, op: Operation, e: CpuEmitter) -> list[Value]:
    return [e.llvm_intrinsic(intrinsic, op.operands, op.results[0].type)]


def _classify(classes: int, op: Operation, e: CpuEmitter) -> list[Value]:
    return [
        e.value(llvm.ZExtOp, (e.llvm_intrinsic("is.fpclass", [*op.operands, e.i32(classes)], I1),), op.results[0].type)
    ]


def _failed_assertion(op: Operation, e: CpuEmitter) -> Sequence[Value]:
    if not op.operands or op.results:
        raise op.error("is not a call of CUDA's __assertfail, which takes a message and gives nothing")
    return e.support("assertion_failed", [op.operands[0], *map(e.read_id, (*BLOCK, *THREAD))])


# Registers.


def _cluster_size(axis: str, e: CpuEmitter) -> Value:
    return e.support("cluster_size", [e.i32("xyz".index(axis))], I32)[0]


def _in_clusters(operation: type[Operation], id: str, e: CpuEmitter) -> Value:
    return e.like(operation, e.read_id(id), _cluster_size(id[-1], e))


_REGISTERS: dict[str, Callable[[CpuEmitter], Value]] = {
    **{id: partial(CpuEmitter.read_id, id=id) for id in (*THREAD, *BLOCK, *BLOCK_SIZE, *GRID_SIZE)},
    **{f"cluster.{id}": partial(_cluster_size, id[-1]) for id in GRID_SIZE},
    **{f"cluster.{id}": partial(_in_clusters, llvm.URemOp, id) for id in BLOCK},
    **{id.replace("cta", "cluster"): partial(_in_clusters, llvm.UDivOp, id) for id in (*BLOCK, *GRID_SIZE)},
    "laneid": CpuEmitter.lane,
    "warpsize": lambda e: e.i32(nvvm.WARP_SIZE),
}


def _register(read: Callable[[CpuEmitter], Value], op: Operation, e: CpuEmitter) -> list[Value]:
    if op.result_types != (I32,):
        raise op.error("reads a register of 32 bits, so it gives an i32")
    return [read(e)]


# Synchronisation.


def _barrier(op: Operation, e: CpuEmitter) -> list[Value]:
    e.insert(Suspend(e.loc))
    return []


def _warp_barrier(op: Operation, e: CpuEmitter) -> list[Value]:
    e.meet(op.operands[0], e.i32(0))
    return []


def gather_active_lanes(e: CpuEmitter) -> None:
    e.support("offer", [e.lane(), e.i32(0), e.i32(0)])
    e.insert(SuspendActiveLanes(e.loc))


def _active_lanes(op: Operation, e: CpuEmitter) -> Sequence[Value]:
    gather_active_lanes(e)
    return e.support("voters", [], I32)


def _shuffle(op: nvvm.ShflOp, e: CpuEmitter) -> list[Value]:
    mask, value, offset, clamp = op.operands
    e.meet(mask, e.value(llvm.BitcastOp, (value,), I32))
    (flagged,) = e.support(f"shuffle.{op.kind}", [e.lane(), offset, clamp], _FLAGGED)
    received, type = e.value(llvm.BitcastOp, (e.extract(flagged, 0),), value.type), op.results[0].type
    return [received if type is value.type else e.pack(type, {(0,): received, (1,): e.extract(flagged, 1)})]


def _vote(op: nvvm.VoteOp, e: CpuEmitter) -> list[Value]:
    mask, predicate = op.operands
    e.meet(mask, e.value(llvm.ZExtOp, (predicate,), I32))
    (ballot,), (voters,) = e.support("ballot", [], I32), e.support("voters", [], I32)
    some, every = e.compare("ne", ballot, e.i32(0)), e.compare("eq", ballot, voters)
    uniform = e.compare("eq", some, every)
    return [{"ballot": ballot, "any": some, "all": every, "uni": uniform}[op.kind]]


_CALLS: dict[str, Expansion] = {
    **{f"__nv_{name}{suffix}": partial(_exact, exact) for name, exact in _EXACT.items() for suffix in ("", "f")},
    **{f"__nv_{name}": partial(_classify, classes) for name, classes in _CLASSES.items()},
}
_EXPANSIONS: dict[type[Operation], Expansion] = {
    **{nvvm.REGISTERS[name]: partial(_register, read) for name, read in _REGISTERS.items()},
    nvvm.Barrier0Op: _barrier,
    nvvm.BarrierOp: _barrier,
    nvvm.SyncWarpOp: _warp_barrier,
    nvvm.ShflOp: _shuffle,
    nvvm.VoteOp: _vote,
    nvvm.WmmaLoadOp: tensor_cores.load,
    nvvm.WmmaStoreOp: tensor_cores.store,
    nvvm.WmmaMmaOp: tensor_cores.multiply,
    nvvm.MmaSyncOp: tensor_cores.multiply,
    nvvm.LdMatrixOp: tensor_cores.load_tiles,
    nvvm.CpAsyncOp: tensor_cores.copy,
    nvvm.CpAsyncCommitGroupOp: lambda op, e: [],
    nvvm.CpAsyncWaitGroupOp: lambda op, e: [],
}
