"""Asynchronous copies from global to shared memory."""

from __future__ import annotations

from lowerdeck.dialects.nvvm.matrices import pointer_in
from lowerdeck.dialects.target_intrinsics import TargetIntrinsic
from lowerdeck.ir.fields import Attr, Operand, OptionalOperand
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import I32
from lowerdeck.syntax.kinds import Enum, Integer

COPY_SIZES = (4, 8, 16)
GROUP_COUNT = Integer(I32, "a number that is not negative", lambda value: value >= 0)


class _Asynchronous(TargetIntrinsic):
    @property
    def first_chip(self) -> int:
        return 80


class CpAsyncOp(_Asynchronous, name="nvvm.cp.async.shared.global"):
    """Starts to copy `size` bytes. With `read`, it reads only that many, and writes zeros for the rest."""

    target = Operand(pointer_in(3), Effect.WRITE)
    source = Operand(pointer_in(1), Effect.READ)
    size = Attr(Integer(I32, "4, 8 or 16", COPY_SIZES.__contains__))
    cache = Attr(Enum("nvvm.load_cache_modifier", ("ca", "cg"), bracketed=False), key="modifier")
    read = OptionalOperand(I32)
    format = (
        "$target , $source , $size , cache = $cache (? , $read ?) attr-dict"
        " : type($target) , type($source) (? , type($read) ?)"
    )

    @property
    def intrinsic(self) -> str:
        return f"llvm.nvvm.cp.async.{self.cache}.shared.global.{self.size}{'.s' if self.read else ''}"

    def verify(self) -> None:
        if self.cache == "cg" and self.size != max(COPY_SIZES):
            raise self.error("must copy 16 bytes to bypass the L1 cache")


class CpAsyncCommitGroupOp(_Asynchronous, name="nvvm.cp.async.commit.group"):
    """Makes a group of the copies that this thread has started since the last group."""

    stem = "llvm.nvvm.cp.async.commit.group"
    format = "attr-dict"


class CpAsyncWaitGroupOp(_Asynchronous, name="nvvm.cp.async.wait.group"):
    """Waits for all but the last `n` of this thread's groups."""

    n = Attr(GROUP_COUNT)
    stem = "llvm.nvvm.cp.async.wait.group"
    format = "$n attr-dict"

    @property
    def immediates(self) -> tuple[int, ...]:
        return (self.n,)
