"""The async dialect's coroutine ops, which mirror LLVM's intrinsics."""

from __future__ import annotations

from lowerdeck.dialects.async_.types import HANDLE, ID, STATE
from lowerdeck.ir.fields import Operand, Result, Successor
from lowerdeck.syntax.op import Op


class IdOp(Op, name="async.coro.id"):
    """Identifies a coroutine."""

    id = Result(ID)
    format = "attr-dict"


class BeginOp(Op, name="async.coro.begin"):
    """Allocates the coroutine's frame, and gives its handle."""

    id = Operand(ID)
    handle = Result(HANDLE)
    format = "$id attr-dict"


class FreeOp(Op, name="async.coro.free"):
    """Frees the coroutine's frame."""

    id = Operand(ID)
    handle = Operand(HANDLE)
    format = "$id , $handle attr-dict"


class EndOp(Op, name="async.coro.end"):
    """Where a resumed coroutine returns. Only its first call goes on."""

    handle = Operand(HANDLE)
    format = "$handle attr-dict"


class SaveOp(Op, name="async.coro.save"):
    """From here on the coroutine counts as suspended, and may be resumed."""

    handle = Operand(HANDLE)
    state = Result(STATE)
    format = "$handle attr-dict"


class SuspendOp(Op, name="async.coro.suspend"):
    """Goes to its first block now, to its second when resumed, and to its third when destroyed."""

    state = Operand(STATE)
    suspended = Successor()
    resumed = Successor()
    destroyed = Successor()
    format = "$state , $suspended , $resumed , $destroyed attr-dict"
    is_terminator = True
