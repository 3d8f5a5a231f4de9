"""LLVM's intrinsics for switched-resume coroutines. LLVM splits a function that has them, at every level."""

from __future__ import annotations

from lowerdeck.dialects.llvm.types import PTR, TOKEN
from lowerdeck.ir.attributes import ArrayAttr, StringAttr
from lowerdeck.ir.constraints import SIGNLESS_INTEGER
from lowerdeck.ir.fields import Operand, Result
from lowerdeck.ir.operation import Effect, Operation
from lowerdeck.ir.types import I1, I8, I32
from lowerdeck.syntax.op import Op

PRESPLIT = StringAttr("presplitcoroutine")
_TYPES = "attr-dict : functional-type(operands,results)"


def is_coroutine(function: Operation | None) -> bool:
    passthrough = None if function is None else function.attrs.get("passthrough")
    return isinstance(passthrough, ArrayAttr) and PRESPLIT in passthrough.items


def mark_as_coroutine(function: Operation) -> None:
    if not is_coroutine(function):
        others = getattr(function.attrs.get("passthrough"), "items", ())
        function.set_attr("passthrough", ArrayAttr((*others, PRESPLIT)))


class NoneOp(Op, name="llvm.mlir.none"):
    """The empty token."""

    result = Result(TOKEN)
    format = "attr-dict : type($result)"
    effects = Effect.NONE


class Intrinsic(Op):
    """A call of the intrinsic of the same name."""


class IdOp(Intrinsic, name="llvm.intr.coro.id"):
    """Identifies a coroutine."""

    alignment = Operand(I32)
    promise = Operand(PTR)
    function = Operand(PTR)
    parts = Operand(PTR)
    result = Result(TOKEN)
    format = f"$alignment , $promise , $function , $parts {_TYPES}"


class _Measure(Intrinsic):
    result = Result(SIGNLESS_INTEGER)
    format = "attr-dict : type($result)"


class SizeOp(_Measure, name="llvm.intr.coro.size"):
    """The bytes of the coroutine's frame."""


class AlignOp(_Measure, name="llvm.intr.coro.align"):
    """The alignment of the coroutine's frame."""


class _OnFrame(Intrinsic):
    id = Operand(TOKEN)
    frame = Operand(PTR)
    result = Result(PTR)
    format = f"$id , $frame {_TYPES}"


class BeginOp(_OnFrame, name="llvm.intr.coro.begin"):
    """Makes memory the coroutine's frame, and gives its handle."""


class FreeOp(_OnFrame, name="llvm.intr.coro.free"):
    """The memory of the coroutine's frame, to be freed."""


class SaveOp(Intrinsic, name="llvm.intr.coro.save"):
    """From here on the coroutine counts as suspended, and may be resumed."""

    handle = Operand(PTR)
    result = Result(TOKEN)
    format = f"$handle {_TYPES}"


class SuspendOp(Intrinsic, name="llvm.intr.coro.suspend"):
    """Gives -1 as the coroutine suspends, 0 when it is resumed and 1 when it is destroyed."""

    state = Operand(TOKEN)
    is_final = Operand(I1)
    result = Result(I8)
    format = "$state , $is_final attr-dict : type($result)"


class EndOp(Intrinsic, name="llvm.intr.coro.end"):
    """Where a resumed coroutine returns. Only its first call goes on."""

    handle = Operand(PTR)
    unwinds = Operand(I1)
    values = Operand(TOKEN)
    result = Result(I1)
    format = f"$handle , $unwinds , $values {_TYPES}"


class ResumeOp(Intrinsic, name="llvm.intr.coro.resume"):
    """Resumes a suspended coroutine."""

    handle = Operand(PTR)
    format = "$handle attr-dict : type($handle)"


class PromiseOp(Intrinsic, name="llvm.intr.coro.promise"):
    """The promise of a handle, or the handle of a promise."""

    handle = Operand(PTR)
    alignment = Operand(I32)
    is_from_promise = Operand(I1)
    result = Result(PTR)
    format = f"$handle , $alignment , $is_from_promise {_TYPES}"
