"""The rocdl dialect: what kernels for AMD GPUs are lowered to."""

from __future__ import annotations

from typing import ClassVar

from lowerdeck.dialects.gpu.attributes import AXES, register_target
from lowerdeck.dialects.target_intrinsics import Register, TargetIntrinsic
from lowerdeck.ir.attributes import StringAttr
from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.fields import Operand, Result
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import I1, I32, I64
from lowerdeck.syntax.op import define
from lowerdeck.syntax.registry import UNSUPPORTED

KERNEL = "rocdl.kernel"
CHIPSET = "rocdl.chipset"  # on a gpu.module that was lowered to this dialect; it may be empty

register_target("rocdl", abi=StringAttr)

_I32_OR_I64 = Constraint("i32 or i64", lambda type: type in (I32, I64))


class LaunchSize(Register):
    """Reads `bits` bits at `offset` among the arguments that the runtime gives every kernel (code object 5 on)."""

    result = Result(_I32_OR_I64)
    stem = "llvm.amdgcn.implicitarg.ptr"
    offset: ClassVar[int]
    bits: ClassVar[int]


_REGISTERS = {
    **{f"workitem.id.{axis}": "The thread's position in its block." for axis in AXES},
    **{f"workgroup.id.{axis}": "The block's position in the grid." for axis in AXES},
    "wavefrontsize": "How many lanes a full wave has.",
}
REGISTERS = {
    name: define(Register, f"rocdl.{name}", summary, stem=f"llvm.amdgcn.{name}") for name, summary in _REGISTERS.items()
}
for _position, _axis in enumerate(AXES):
    for _name, _summary, _start, _bytes in (
        (f"grid.dim.{_axis}", "How many blocks the grid has.", 0, 4),
        (f"workgroup.dim.{_axis}", "How many threads a block has.", 12, 2),
    ):
        REGISTERS[_name] = define(
            LaunchSize, f"rocdl.{_name}", _summary, offset=_start + _bytes * _position, bits=8 * _bytes
        )


class SBarrierOp(TargetIntrinsic, name="rocdl.s.barrier"):
    """Waits for every thread of the block, and orders no memory."""

    stem = "llvm.amdgcn.s.barrier"
    format = "attr-dict"


class BarrierOp(SBarrierOp, name="rocdl.barrier"):
    """Waits for every thread of the block, and makes their writes visible."""


class _OnTwoWords(TargetIntrinsic):
    first = Operand(I32)
    second = Operand(I32)
    result = Result(I32)
    format = "$first , $second attr-dict : functional-type(operands,results)"


MbcntLoOp, MbcntHiOp = (
    define(
        _OnTwoWords,
        f"rocdl.mbcnt.{half}",
        "Adds the bits that half of a mask has for the lanes below this one.",
        stem=f"llvm.amdgcn.mbcnt.{half}",
        effects=Effect.NONE,
    )
    for half in ("lo", "hi")
)
PermuteOp = define(
    _OnTwoWords, "rocdl.ds_bpermute", "Takes a value from the lane at a byte index.", stem="llvm.amdgcn.ds.bpermute"
)


class BallotOp(TargetIntrinsic, name="rocdl.ballot"):
    """A bit for each active lane whose condition holds."""

    predicate = Operand(I1)
    result = Result(_I32_OR_I64)
    stem = "llvm.amdgcn.ballot"
    format = "$predicate attr-dict : type($result)"

    @property
    def intrinsic(self) -> str:
        return f"{self.stem}.{self.result.type}"


UNSUPPORTED["rocdl"] = "only ids, sizes, barriers, ds_bpermute and ballot are offered; /v1/dialects lists them"
