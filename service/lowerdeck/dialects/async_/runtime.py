"""The async dialect's ops that are calls of the runtime."""

from __future__ import annotations

from lowerdeck.dialects.async_.tasks import CreateGroup
from lowerdeck.dialects.async_.types import FUTURE, GROUP, HANDLE, TOKEN_OR_VALUE, VALUE, parse_value_type, payload_of
from lowerdeck.ir.fields import Attr, Operand, Result
from lowerdeck.ir.types import I1, I64, INDEX
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import Integer
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_ON_ONE = "$operand attr-dict : type($operand)"


class CreateOp(Op, name="async.runtime.create"):
    """A token or a value that is not yet available."""

    result = Result(TOKEN_OR_VALUE)
    format = "attr-dict : type($result)"


class CreateGroupOp(CreateGroup, name="async.runtime.create_group"):
    """A group that waits for this many tokens or values."""


class _Completion(Op):
    operand = Operand(TOKEN_OR_VALUE)
    format = _ON_ONE


class SetAvailableOp(_Completion, name="async.runtime.set_available"):
    """Makes a token or a value available."""


class SetErrorOp(_Completion, name="async.runtime.set_error"):
    """Makes a token or a value fail."""


class IsErrorOp(Op, name="async.runtime.is_error"):
    """Whether a token or a value has failed, or any member of a group."""

    operand = Operand(FUTURE)
    result = Result(I1)
    format = _ON_ONE


class AwaitOp(Op, name="async.runtime.await"):
    """Blocks until its operand is available or has failed."""

    operand = Operand(FUTURE)
    format = _ON_ONE


class ResumeOp(Op, name="async.runtime.resume"):
    """Resumes a coroutine, on any thread."""

    handle = Operand(HANDLE)
    format = "$handle attr-dict"


class AwaitAndResumeOp(Op, name="async.runtime.await_and_resume"):
    """Resumes a coroutine once its operand is available or has failed."""

    operand = Operand(FUTURE)
    handle = Operand(HANDLE)
    format = "$operand , $handle attr-dict : type($operand)"


class _Abbreviable(Element):
    """The storage's type, in full or as `<f32>`."""

    def parse(self, parser: Parser, state: OpState) -> None:
        state.types["storage"] = [parse_value_type(parser) if parser.token == "<" else parser.type()]

    def print(self, printer: Printer, op: StoreOp | LoadOp) -> str:
        return op.storage.type.text.removeprefix("!async.value")


class StoreOp(Op, name="async.runtime.store"):
    """Puts the contents in an async value."""

    value = Operand(payload_of("storage"))
    storage = Operand(VALUE)
    format = ("$value , $storage attr-dict :", _Abbreviable())


class LoadOp(Op, name="async.runtime.load"):
    """The contents of an async value that is available."""

    storage = Operand(VALUE)
    result = Result(payload_of("storage"))
    format = ("$storage attr-dict :", _Abbreviable())


class AddToGroupOp(Op, name="async.runtime.add_to_group"):
    """Adds a token or a value to a group, and gives its rank there."""

    operand = Operand(TOKEN_OR_VALUE)
    group = Operand(GROUP)
    rank = Result(INDEX)
    format = "$operand , $group attr-dict : type($operand)"


class Counting(Op):
    operand = Operand(FUTURE)
    count = Attr(Integer(I64, "a positive i64", lambda count: count > 0))
    format = _ON_ONE


class AddRefOp(Counting, name="async.runtime.add_ref"):
    """Adds references to its operand."""


class DropRefOp(Counting, name="async.runtime.drop_ref"):
    """Drops references to its operand, which is freed with the last."""


class NumWorkerThreadsOp(Op, name="async.runtime.num_worker_threads"):
    """The count of threads that may run tasks."""

    result = Result(INDEX)
    format = "attr-dict : type($result)"
