"""The nvvm dialect: what kernels for NVIDIA GPUs are lowered to. Each op is a call of its `intrinsic`."""

from __future__ import annotations

from lowerdeck.dialects.gpu.attributes import AXES, register_target
from lowerdeck.dialects.llvm.types import StructType
from lowerdeck.dialects.nvvm.copies import CpAsyncCommitGroupOp, CpAsyncOp, CpAsyncWaitGroupOp
from lowerdeck.dialects.nvvm.fragments import WARP_SIZE
from lowerdeck.dialects.nvvm.matrices import (
    LdMatrixOp,
    MmaSyncOp,
    Product,
    WarpOp,
    WmmaAccess,
    WmmaLoadOp,
    WmmaMmaOp,
    WmmaStoreOp,
)
from lowerdeck.dialects.target_intrinsics import Register, TargetIntrinsic
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.fields import Attr, Operand, OptionalOperand, Result
from lowerdeck.ir.types import F32, I1, I32
from lowerdeck.syntax.kinds import FLAG, Enum
from lowerdeck.syntax.op import define
from lowerdeck.syntax.registry import UNSUPPORTED

__all__ = [
    "WARP_SIZE",
    "CpAsyncCommitGroupOp",
    "CpAsyncOp",
    "CpAsyncWaitGroupOp",
    "LdMatrixOp",
    "MmaSyncOp",
    "Product",
    "WarpOp",
    "WmmaAccess",
    "WmmaLoadOp",
    "WmmaMmaOp",
    "WmmaStoreOp",
]

KERNEL = "nvvm.kernel"
MAX_THREADS = "nvvm.maxntid"

register_target("nvvm", verifyTarget=IntegerAttr)

_REGISTERS = {
    **{f"tid.{axis}": "The thread's position in its block." for axis in AXES},
    **{f"ntid.{axis}": "How many threads a block has." for axis in AXES},
    **{f"ctaid.{axis}": "The block's position in the grid." for axis in AXES},
    **{f"nctaid.{axis}": "How many blocks the grid has." for axis in AXES},
    "laneid": "The thread's position in its warp.",
    "warpsize": "How many lanes a full warp has.",
}
REGISTERS = {
    name: define(Register, f"nvvm.read.ptx.sreg.{name}", summary, stem=f"llvm.nvvm.read.ptx.sreg.{name}")
    for name, summary in _REGISTERS.items()
}


class _ClusterRegister(Register):
    @property
    def first_chip(self) -> int:
        return 90


_OF_CLUSTERS = {
    "clusterid": "The cluster's position in the grid.",
    "nclusterid": "How many clusters the grid has.",
    "cluster.ctaid": "The block's position in its cluster.",
    "cluster.nctaid": "How many blocks a cluster has.",
}
for _stem, _summary in _OF_CLUSTERS.items():
    for _name in (f"{_stem}.{axis}" for axis in AXES):
        _op = f"nvvm.read.ptx.sreg.{_name}"
        REGISTERS[_name] = define(_ClusterRegister, _op, _summary, stem=f"llvm.{_op}")


class Barrier0Op(TargetIntrinsic, name="nvvm.barrier0"):
    """Waits for every thread of the block."""

    stem = "llvm.nvvm.barrier.cta.sync.aligned.all"
    format = "attr-dict"

    @property
    def immediates(self) -> tuple[int, ...]:
        return (0,)


class BarrierOp(Barrier0Op, name="nvvm.barrier"):
    """Waits for every thread of the block, at the barrier with the number given, or else 0."""

    barrier = OptionalOperand(I32)
    threads = OptionalOperand(I32)
    predicate = OptionalOperand(I32)
    format = "(? id = $barrier ?) (? number_of_threads = $threads ?) attr-dict"

    @property
    def immediates(self) -> tuple[int, ...]:
        return () if self.operands else (0,)

    def verify(self) -> None:
        if self.threads or self.predicate:
            raise self.error("can only wait for the whole block", code="unsupported", hint="use nvvm.barrier0")


class SyncWarpOp(TargetIntrinsic, name="nvvm.bar.warp.sync"):
    """Waits for the lanes in the mask."""

    mask = Operand(I32)
    stem = "llvm.nvvm.bar.warp.sync"
    format = "$mask attr-dict : type($mask)"


class ShflOp(TargetIntrinsic, name="nvvm.shfl.sync"):
    """Takes a value from another lane. The lanes in the mask must all do so."""

    mask = Operand(I32)
    value = Operand(Constraint("i32 or f32", lambda type: type in (I32, F32)))
    offset = Operand(I32)
    mask_and_clamp = Operand(I32)
    kind = Attr(Enum("nvvm.shfl_kind", ("bfly", "up", "down", "idx"), bracketed=False))
    gives_validity = Attr(FLAG, default=False, key="return_value_and_is_valid")
    result = Result()
    stem = "llvm.nvvm.shfl.sync"
    format = "$kind $mask , $value , $offset , $mask_and_clamp attr-dict : type($value) -> type($result)"

    @property
    def intrinsic(self) -> str:
        return f"{self.stem}.{self.kind}.{self.value.type}{'p' * self.gives_validity}"

    def verify(self) -> None:
        due = StructType((self.value.type, I1)) if self.gives_validity else self.value.type
        if self.result.type is not due:
            raise self.error(f"gives {due}, not {self.result.type}")


class VoteOp(TargetIntrinsic, name="nvvm.vote.sync"):
    """A warp vote among the lanes in the mask: any, all, uniform, or a ballot with a bit for each lane."""

    mask = Operand(I32)
    predicate = Operand(I1)
    kind = Attr(Enum("nvvm.vote_sync_kind", ("any", "all", "ballot", "uni"), bracketed=False))
    result = Result()
    stem = "llvm.nvvm.vote"
    format = "$kind $mask , $predicate attr-dict -> type($result)"

    @property
    def intrinsic(self) -> str:
        return f"{self.stem}.{self.kind}.sync"

    def verify(self) -> None:
        if self.result.type is not (due := I32 if self.kind == "ballot" else I1):
            raise self.error(f"gives {due}, not {self.result.type}")


UNSUPPORTED["nvvm"] = "only ids, barriers, shuffles, votes and tensor cores' ops are offered; /v1/dialects lists them"
