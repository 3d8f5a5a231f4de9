"""The passes."""

from __future__ import annotations

from collections.abc import Collection

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import func, shape
from lowerdeck.dialects.builtin import ModuleOp
from lowerdeck.dialects.stablehlo import base, calls, control
from lowerdeck.dialects.stablehlo.dynamism import BOUNDS
from lowerdeck.dialects.stablehlo.types import is_aggregate
from lowerdeck.ir.attributes import ArrayAttr, DictionaryAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Attrs, Operation
from lowerdeck.ir.types import I1, INDEX, TensorType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.arrays import FrontEnd
from lowerdeck.passes.conversion.arrays.front_end import SignlessTensors
from lowerdeck.passes.conversion.from_stablehlo.flattening import flatten_aggregates
from lowerdeck.passes.conversion.from_stablehlo.inlining import inline_calls, to_func_ops
from lowerdeck.passes.conversion.from_stablehlo.table import LOWERINGS
from lowerdeck.passes.transforms.cse import EliminateCommonSubexpressions
from lowerdeck.passes.transforms.dead_code import remove_dead_code

_REMOVED_FIRST = (
    *(calls.CompositeOp, control.TupleOp, control.GetTupleElementOp),
    *(control.AfterAllOp, control.CreateTokenOp, base.ReturnOp),
)
_SHAPE_TYPES = {shape.SHAPE: TensorType((None,), INDEX), shape.SIZE: INDEX, shape.WITNESS: I1}
_ANNOTATIONS = ("sdy.", "mhlo.")


class _Types(SignlessTensors):
    def _convert(self, type: Type) -> Type:
        if isinstance(type, TensorType) and type.encoding and any(kind.accepts(type.encoding) for kind in BOUNDS):
            type = TensorType(type.shape, type.element)
        return _SHAPE_TYPES.get(type) or super()._convert(type)


class Simplify(Pass, name="stablehlo-simplify"):
    """Flattens StableHLO's tuples, inlines small and single-use functions, and removes duplicate and dead ops."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        to_func_ops(root)
        flatten_aggregates(root)
        inline_calls(root, context)
        EliminateCommonSubexpressions().run(root, context)
        _remove_dead_code(root)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return self if LegalizeToLinalg().planned_for(survey, context) else None


class LegalizeToLinalg(Pass, name="stablehlo-legalize-to-linalg"):
    """Lowers StableHLO and CHLO, with their shape and sdy ops, to linalg, tensor, scf and arith."""

    needs_symbol_table = True
    ignored_options = ("enable-primitive-ops", "enable-sparse-ops", "capture-scalar-inputs")

    def run(self, root: Operation, context: Context) -> None:
        to_func_ops(root)
        flatten_aggregates(root)
        FrontEnd(root, context.symbols, LOWERINGS, _Types()).run()
        _remove_dead_code(root)
        for op in root.walk():
            if isinstance(op, ModuleOp | func.FuncOp | func.CallOp):
                op.attrs = _without_annotations(op.attrs)

    def lowers(self) -> Collection[type[Operation]]:
        return (*LOWERINGS, *_REMOVED_FIRST)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        """An export that only returns its arguments has no StableHLO op, but it may have tuples and tokens."""
        signatures = (function.type for function in survey.ops_of(func.FuncOp))
        has_aggregates = any(is_aggregate(each) for type in signatures for each in type.inputs)
        return self if has_aggregates else super().planned_for(survey, context)


def _remove_dead_code(root: Operation) -> None:
    for op in root.walk():
        if isinstance(op, func.FuncOp):
            remove_dead_code(op)


def _without_annotations(attrs: Attrs) -> Attrs:
    """Tools that know neither dialect could not read them, and a sharding names a mesh that is gone."""

    def strip(attr: Attribute) -> Attribute:
        if isinstance(attr, ArrayAttr):
            return ArrayAttr(tuple(map(strip, attr.items)))
        return DictionaryAttr.of(_without_annotations(attr.mapping)) if isinstance(attr, DictionaryAttr) else attr

    return {key: strip(attr) for key, attr in attrs.items() if not key.startswith(_ANNOTATIONS)}
