"""The steps that change the order of a loop's iterations."""

from __future__ import annotations

from lowerdeck.dialects.transform.base import SIGNATURE, TransformOp
from lowerdeck.dialects.transform.types import OP_HANDLE
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.types import I64
from lowerdeck.syntax.kinds import Integer


class UnrollAndJamOp(TransformOp, name="transform.loop.unroll_and_jam"):
    """Unrolls each loop, and merges the copies of its inner loops."""

    target = Operand(OP_HANDLE)
    factor = Attr(Integer(I64, "a positive number", lambda factor: factor > 0))
    format = "$target attr-dict : type($target)"
    consumes = ("target",)


class FuseSiblingOp(TransformOp, name="transform.loop.fuse_sibling"):
    """Fuses two loops of one block that have the same bounds."""

    target = Operand(OP_HANDLE)
    source = Operand(OP_HANDLE)
    fused_loop = Result(OP_HANDLE)
    format = f"$target into $source {SIGNATURE}"
    consumes = ("target", "source")
