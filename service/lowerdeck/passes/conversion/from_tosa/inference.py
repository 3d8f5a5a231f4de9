"""tosa-infer-shapes: gives each TOSA result the most static type that its operands allow.

An op of another dialect that uses such a result keeps the old type, through a tensor.cast. So functions keep their
signatures.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import tensor
from lowerdeck.dialects.tensor import building
from lowerdeck.dialects.tosa import TensorOp, control
from lowerdeck.dialects.tosa.base import FunctionalOp, joined, refined, shape_of
from lowerdeck.dialects.tosa.casts import ApplyScaleOp
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation, Use, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import Shape, TensorType
from lowerdeck.passes.base import Context, Pass

_CONTROL_FLOW = (control.IfOp, control.WhileOp)


def _takes_any_shape(op: Operation) -> bool:
    return op.dialect == "tosa" and not isinstance(op, ApplyScaleOp | control.CustomOp)


class _Inference:
    def __init__(self, symbols: SymbolTables) -> None:
        self._symbols = symbols
        self._written: dict[Value, TensorType] = {}
        self._carried: dict[Operation, list[Shape | None]] = {}

    def run(self, root: Operation) -> None:
        self._visit(root)
        for op in root.walk():
            if op.dialect == "tosa":
                op.signature.verify(op)
                op.verify()
                op.verify_regions()
        for value, written in self._written.items():
            others = [use for use in value.operand_uses() if not _takes_any_shape(use.op)]
            if others and value.type is not written:
                assert value.block is not None
                loc, ahead = (value.op.loc, value.op.next) if value.op else (others[0].op.loc, value.block.first)
                cast = building.cast(Builder(loc, value.block, ahead), value, written)
                for use in others:
                    use.set(cast)

    def _refine(self, values: Sequence[Value], shapes: Sequence[Shape | None]) -> None:
        """Starts from the written type each time, since a loop's body is revisited with less precise types."""
        for value, shape in zip(values, shapes, strict=True):
            written = self._written.setdefault(value, tensor.tensor_type(value))
            if shape is None or written.shape is None or len(shape) == len(written.shape):
                value.type = TensorType(refined(written.shape, shape), written.element, written.encoding)

    def _visit(self, op: Operation) -> None:
        if _takes_any_shape(op):
            for position, operand in enumerate(op.operands):
                if isinstance(operand.op, tensor.CastOp) and shape_of(operand) is None:
                    Use(op, position).set(operand.op.operands[0])
        if isinstance(op, TensorOp):
            op.signature.verify(op)
            op.verify_rules()
            self._refine(op.results, op.infer())
        elif isinstance(op, control.VariableReadOp):
            self._refine(op.results, [op.declaration(self._symbols).type.shape])
        elif isinstance(op, control.IfOp):
            inputs = list(map(shape_of, op.inputs))
            self._refine(op.results, list(map(joined, *(self._enter(region.entry, inputs) for region in op.regions))))
        elif isinstance(op, control.WhileOp):
            self._visit_loop(op)
        else:
            for child in op.children():
                self._visit(child)

    def _enter(self, block: Block, shapes: Sequence[Shape | None]) -> list[Shape | None]:
        self._refine(block.args, shapes)
        for op in block.ops:
            self._visit(op)
        return list(map(shape_of, block.terminator.operands))

    def _visit_loop(self, op: control.WhileOp) -> None:
        """Iterates to a fixed point. An inner loop resumes from its last one, or nests would take exponential time."""
        shapes = list(map(shape_of, op.inputs))
        shapes = list(map(joined, shapes, self._carried.get(op, shapes)))
        while (widened := list(map(joined, shapes, self._enter(op.body_graph.entry, shapes)))) != shapes:
            shapes = widened
        self._carried[op] = shapes
        self._enter(op.cond_graph.entry, shapes)
        self._refine(op.results, shapes)


class InferShapes(Pass, name="tosa-infer-shapes"):
    """Propagates ranks and static sizes through TOSA ops."""

    def run(self, root: Operation, context: Context) -> None:
        _Inference(context.symbols).run(root)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        if not any(issubclass(each, (FunctionalOp, *_CONTROL_FLOW)) for each in survey.classes):
            return None
        return None if all(type.has_static_shape for type in survey.types_of(TensorType)) else self
