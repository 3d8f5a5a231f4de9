"""omp on LLVM's types. As upstream, the ops stay: they become calls only as the module is translated."""

from __future__ import annotations

from lowerdeck.analysis.survey import Survey
from lowerdeck.codegen.abi import ALIGNED, OFFSET
from lowerdeck.dialects import omp
from lowerdeck.dialects.llvm.types import VALUE
from lowerdeck.dialects.omp.atomics import Atomic
from lowerdeck.ir.attributes import TypeAttr
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.to_llvm import arith, cf, func, memref
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.rewrite.walk import Patterns, Replacement
from lowerdeck.syntax.registry import OPS

PATTERNS = Patterns[Converter]()


def is_converted(op: Operation) -> bool:
    """Whether it is an omp op that has only LLVM's types."""
    if type(op) not in PATTERNS:
        return False
    arguments = (type for region in op.regions if region.first for type in region.entry.arg_types)
    return all(map(VALUE.accepts, (*op.operand_types, *arguments)))


@PATTERNS.on(*(definition for name, definition in OPS.items() if name.startswith("omp.")))
def _retype(op: Operation, cv: Converter) -> Replacement:
    for region in op.regions:
        if not region.is_empty:
            cv.convert_block(region.entry)
    for key in op.signature.attrs:
        if isinstance(attr := op.attrs.get(key), TypeAttr):
            op.set_attr(key, TypeAttr(cv.types.convert(attr.value)))
    op.set_operands([_address(op, value, cv) if isinstance(op, Atomic) else cv.get(value) for value in op.operands])
    return None


def _address(access: Operation, variable: Value, cv: Converter) -> Value:
    """A memref stands for its first element."""
    lowered, parent = cv.get(variable), access.parent_op
    if not isinstance(variable.type, MemRefType):
        return lowered
    first = access.prev if isinstance(parent, omp.AtomicCaptureOp) else None
    if first is not None and variable is access.operands[0]:  # The two steps of a capture must name one value.
        return first.operands[0]
    anchor = parent if isinstance(parent, omp.AtomicCaptureOp) else access
    assert anchor.parent is not None
    with cv.at(anchor.parent, anchor):
        element = cv.types.convert(variable.type.element)
        return cv.gep(cv.extract(lowered, ALIGNED), element, cv.extract(lowered, OFFSET))


class ConvertOpenMPToLLVM(ConversionPass, name="convert-openmp-to-llvm"):
    """Gives omp ops LLVM's types. As upstream, it also lowers arith, cf, memref and func."""

    patterns = Patterns[Converter]({**arith.PATTERNS, **cf.PATTERNS, **memref.PATTERNS, **func.PATTERNS, **PATTERNS})
    needs_symbol_table = True

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return self if survey.has(*PATTERNS) else None
