"""cf to llvm."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects import cf, llvm
from lowerdeck.dialects.branches import BranchLike, Edge
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I32
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.memref.loops import with_branches
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()

_BRANCHES: dict[type[BranchLike], type[BranchLike]] = {
    cf.BranchOp: llvm.BrOp,
    cf.CondBranchOp: llvm.CondBrOp,
}


class ConvertCFToLLVM(ConversionPass, name="convert-cf-to-llvm"):
    """Lowers branches and assertions."""

    patterns = PATTERNS


@PATTERNS.on(*_BRANCHES)
def _branch(op: BranchLike, cv: Converter) -> Replacement:
    for block in op.successors:
        cv.convert_block(block)
    cv.insert(_BRANCHES[type(op)](cv.loc, cv.get_all(op.operands), (), op.attrs, (), op.successors, op.segments))
    return ()


@PATTERNS.on(cf.SwitchOp)
def _switch(op: cf.SwitchOp, cv: Converter) -> Replacement:
    def converted(edge: Edge) -> Edge:
        cv.convert_block(edge.block)
        return Edge(edge.block, cv.get_all(edge.values))

    cases = [(number, converted(edge)) for number, edge in op.cases]
    cv.insert(llvm.SwitchOp.on(cv.loc, cv.get(op.flag), converted(op.edges[0]), cases))
    return ()


@PATTERNS.on(cf.AssertOp)
def _assert(op: cf.AssertOp, cv: Converter) -> Replacement:
    return require(cv, cv.get(op.condition), lambda: abort(cv, op.message))


def require(cv: Converter, condition: Value, fail: Callable[[], None], *, resumes: bool = False) -> Sequence[Value]:
    """Builds an assertion. `fail` builds the path for a false condition, which must not return unless it `resumes`."""

    def check() -> tuple[()]:
        failure, success = cv.new_block(), cv.new_block()
        cv.insert(llvm.CondBrOp.on(cv.loc, condition, Edge(success), Edge(failure)))
        cv.move_to(failure)
        fail()
        cv.insert(llvm.BrOp.to(cv.loc, success) if resumes else llvm.UnreachableOp(cv.loc))
        cv.move_to(success)
        return ()

    return with_branches(cv, "assert", check)


def abort(cv: Converter, message: str) -> None:
    _print(cv, message)
    cv.call("abort", [])


def _print(cv: Converter, message: str) -> None:
    # Upstream declares puts as void; a user who declares it gives it C's int.
    puts = cv.table.get("puts")
    returns_int = isinstance(puts, FunctionLike) and puts.type.results == (I32,)
    cv.call("puts", [cv.string("assert_msg", message)], I32 if returns_int else llvm.VOID)


def _report(op: cf.AssertOp, cv: Converter) -> Replacement:
    return require(cv, cv.get(op.condition), lambda: _print(cv, op.message), resumes=True)


class ReportAssertions(ConversionPass, name="test-cf-assert"):
    """Lowers assertions so that a failed one prints its message, and the program goes on."""

    patterns = Patterns[Converter]({cf.AssertOp: _report})
