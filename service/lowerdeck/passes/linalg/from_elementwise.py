"""convert-elementwise-to-linalg: arith and math on whole tensors become linalg.generic."""

from __future__ import annotations

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import arith
from lowerdeck.dialects.linalg import building as linalg
from lowerdeck.dialects.tensor import building as build
from lowerdeck.dialects.tensor import tensor_type
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import TensorType, scalar_of
from lowerdeck.passes.base import Context, Pass, PatternPass
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter
from lowerdeck.syntax.registry import OPS

PATTERNS = Patterns[Rewriter]()


def _maps_over_tensors(op: Operation) -> bool:
    """A select with one condition only chooses between its tensors, and computes no element."""
    if not isinstance(op, arith.Elementwise) or not isinstance(op.results[0].type, TensorType):
        return False
    return not isinstance(op, arith.SelectOp) or isinstance(op.condition.type, TensorType)


@PATTERNS.on(*(definition for definition in OPS.values() if issubclass(definition, arith.Elementwise)))
def _to_generic(op: Operation, builder: Rewriter) -> Replacement:
    if not _maps_over_tensors(op):
        return None
    types = [tensor_type(result) for result in op.results]
    if types[0].shape is None:
        raise op.error(f"needs ranked tensors, not {types[0]}", code="unsupported", hint="tensor.cast them first")
    sizes = build.sizes(builder, next(operand for operand in op.operands if isinstance(operand.type, TensorType)))
    whole, scalar = AffineMap.identity(len(sizes)), AffineMap.projection(len(sizes), ())
    maps = [whole if isinstance(type, TensorType) else scalar for type in (*op.operand_types, *types)]

    def body(*elements: Value) -> tuple[Value, ...]:
        operands = elements[: len(op.operands)]
        return builder.insert(type(op)(op.loc, operands, list(map(scalar_of, types)), op.attrs)).results

    # An operand is the destination where it can be, so that its buffer is reused if nothing else needs it.
    spare = [operand for operand in dict.fromkeys(op.operands) if operand.constant is None]
    outs: list[Value] = []
    for type_ in types:
        reused = next((operand for operand in spare if operand.type is type_ and operand not in outs), None)
        outs.append(reused or build.empty_as(builder, sizes, type_))
    return linalg.generic(builder, op.operands, outs, body, maps)


class ConvertElementwiseToLinalg(PatternPass, name="convert-elementwise-to-linalg"):
    """Rewrites each elementwise op on tensors as a linalg.generic with that op as its body."""

    patterns = PATTERNS

    def lowers(self) -> tuple[()]:
        """Nothing: the same ops remain, on scalars."""
        return ()

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return self if survey.types_of(TensorType) and any(map(_maps_over_tensors, survey.ops)) else None
