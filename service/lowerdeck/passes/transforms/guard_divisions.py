"""Makes integer division by zero a fault on every host and at every optimisation level.

Division by zero is undefined behaviour in LLVM, which folds or deletes such a division where it can, and only x86 traps
on those that remain. So each divisor that may be zero is tested first.
"""

from __future__ import annotations

from lowerdeck.codegen.abi import DIVISION_HANDLER
from lowerdeck.dialects import gpu, llvm
from lowerdeck.ir.attributes import ArrayAttr, IntegerAttr, StringAttr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import CompileError, Note
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I1, VectorType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.to_llvm.cf import require
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.rewrite.walk import Replacement

_DIVISIONS = frozenset((llvm.SDivOp, llvm.UDivOp, llvm.SRemOp, llvm.URemOp))
# nomerge keeps LLVM from sharing one call among divisions, which would lose their lines.
_HANDLER_ATTRIBUTES = ArrayAttr(tuple(map(StringAttr, ("cold", "noreturn", "nounwind", "nomerge"))))


class GuardDivisions(Pass, name="guard-divisions"):
    """Tests the divisor of each llvm integer division in host code, and calls __divided_by_zero if it is zero."""

    def run(self, root: Operation, context: Context) -> None:
        HostCode(root, context, LoweringOptions()).apply(dict.fromkeys(_DIVISIONS, _guard))


def needs_guards(root: Operation) -> bool:
    return any(_may_divide_by_zero(op) for op in root.walk() if type(op) in _DIVISIONS)


class HostCode(Converter):
    def enters(self, op: Operation) -> bool:
        """A GPU has no such handler, and a global's initializer is a constant expression."""
        return not isinstance(op, gpu.ModuleOp | gpu.LaunchOp | llvm.GlobalOp)


def _may_divide_by_zero(op: Operation) -> bool:
    divisor = op.operands[1].constant
    if isinstance(divisor, DenseElementsAttr):
        return 0 in divisor.values
    return not isinstance(divisor, IntegerAttr) or divisor.value == 0


def _guard(op: Operation, cv: Converter) -> Replacement:
    if _may_divide_by_zero(op):
        divisor = cv.like(llvm.FreezeOp, op.operands[1])  # A branch on poison would itself be undefined.
        nonzero = cv.compare("ne", divisor, cv.value(llvm.ZeroOp, (), divisor.type))
        if isinstance(divisor.type, VectorType):
            nonzero = cv.intrinsic("vector.reduce.and", (nonzero,), I1)
        require(cv, nonzero, lambda: _call_handler(cv))
    return None


def _call_handler(cv: Converter) -> None:
    cv.call(DIVISION_HANDLER, [])
    handler = cv.table.get(DIVISION_HANDLER)
    assert handler is not None
    if not handler.regions[0].is_empty:
        message = f"a division by zero calls the runtime's @{DIVISION_HANDLER}, but the module defines that name"
        notes = [Note("here", handler.loc)]
        raise CompileError("symbol_conflict", message, cv.loc, hint="rename your symbol", notes=notes)
    handler.set_attr("passthrough", _HANDLER_ATTRIBUTES)
