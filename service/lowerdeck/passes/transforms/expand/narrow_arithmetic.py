"""Arithmetic on floats that a target cannot compute with: each op is done in a wider type, and its result rounded."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from typing import ClassVar

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import arith, math, vector
from lowerdeck.dialects.llvm.types import FLOAT_NAMES
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError, did_you_mean
from lowerdeck.ir.floats import FORMATS
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F32, F64, FloatType, bit_width, scalar_of, with_scalar
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.transforms.expand.formulas import FormulaEmitter
from lowerdeck.passes.transforms.expand.small_floats import is_small
from lowerdeck.syntax.registry import OPS

MATH = frozenset(definition for name, definition in OPS.items() if name.startswith("math."))
ARITHMETIC = frozenset(
    (
        *(arith.NegFOp, arith.AddFOp, arith.SubFOp, arith.MulFOp, arith.DivFOp, arith.RemFOp, arith.CmpFOp),
        *(arith.MaximumFOp, arith.MinimumFOp, arith.MaxNumFOp, arith.MinNumFOp),
        *(arith.SIToFPOp, arith.UIToFPOp, arith.FPToSIOp, arith.FPToUIOp),
        *(vector.FMAOp, vector.ReductionOp, vector.MultiReductionOp, vector.OuterProductOp, vector.ScanOp),
        vector.ContractOp,
    )
)


class _Widening(Pass):
    computes: ClassVar[frozenset[type[Operation]]]

    target_type: str = option(default="f32", help="The float type to compute in.")

    def widen_where(self, root: Operation, is_narrow: Callable[[Operation, Type], bool]) -> None:
        target = _float_named(self.target_type)
        for op in root.walk():
            if type(op) in self.computes and any(is_narrow(op, each) for each in _scalars(op)):
                compute_in(op, target)

    def small_types(self, survey: Survey) -> list[str]:
        """The small float types that the ops in the module compute with."""
        if self.computes.isdisjoint(survey.classes) or not any(map(is_small, survey.types)):
            return []
        found = {each for op in survey.ops if type(op) in self.computes for each in _scalars(op)}
        return sorted(each.name for each in found if is_small(each))


class EmulateUnsupportedFloats(_Widening, name="arith-emulate-unsupported-floats"):
    """Does arith and vector arithmetic on the given float types in a wider one."""

    computes = ARITHMETIC

    source_types: tuple[str, ...] = option(default=(), help="The float types that have no arithmetic.")

    def run(self, root: Operation, context: Context) -> None:
        sources, target = set(map(_float_named, self.source_types)), _float_named(self.target_type)
        if wide := sorted(source.name for source in sources if source.width >= target.width):
            raise CompileError("invalid_option", f"target-type must be wider than {wide[0]}, but is {target}")
        self.widen_where(root, lambda _, scalar: scalar in sources)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        found = self.small_types(survey)
        return dataclasses.replace(self, source_types=tuple(found)) if found else None


class ExtendToSupportedTypes(_Widening, name="math-extend-to-supported-types"):
    """Does math ops on narrow float types in a wider one."""

    computes = MATH

    extra_types: tuple[str, ...] = option(default=(), help="Float types to leave alone, besides f32 and f64.")

    def run(self, root: Operation, context: Context) -> None:
        kept, target = {F32, F64, *map(_float_named, self.extra_types)}, _float_named(self.target_type)

        def is_narrow(op: Operation, scalar: Type) -> bool:
            if isinstance(op, math.FmaOp) and not is_small(scalar):
                return False  # Widening would round it twice.
            return isinstance(scalar, FloatType) and scalar not in kept and scalar.width < target.width

        self.widen_where(root, is_narrow)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        native = tuple(name for name in FLOAT_NAMES if FORMATS[name].width < F32.width)
        return dataclasses.replace(self, extra_types=native) if self.small_types(survey) else None


def _float_named(name: str) -> FloatType:
    if name not in FORMATS:
        raise CompileError("invalid_option", f"'{name[:80]}' is no float type", hint=did_you_mean(name, FORMATS))
    return FloatType(name)


def _scalars(op: Operation) -> Collection[Type]:
    return {scalar_of(value.type) for value in (*op.operands, *op.results)}


def compute_in(op: Operation, target: FloatType) -> None:
    """Every narrower float of the op is widened, so a contraction's accumulator stays as wide as its factors."""

    def is_narrower(value: Value) -> bool:
        return isinstance(scalar_of(value.type), FloatType) and bit_width(value.type) < target.width

    # A vector.mask holds one op alone, so the casts go around the mask.
    outer = op.parent_op if isinstance(op.parent_op, vector.MaskOp) else op
    e, source = FormulaEmitter(Builder.ahead_of(outer)), scalar_of(op.operands[0].type)
    for each in dict.fromkeys((op, outer)):
        narrow = dict.fromkeys(filter(is_narrower, each.operands))
        wide = {value: e.cast(arith.ExtFOp, value, target) for value in narrow}
        each.set_operands([wide.get(value, value) for value in each.operands])
    if isinstance(op, math.IsNormalOp):
        assert isinstance(source, FloatType)
        op.replace([_is_normal(e, op.operands[0], source)])
        return
    after = Builder(op.loc, e.builder.block, outer.next)
    for result in filter(is_narrower, outer.results):
        rounded = after.value(arith.TruncFOp, (), result.type)
        result.replace_uses(rounded)
        assert rounded.op is not None
        rounded.op.set_operands([result])
    for result in filter(is_narrower, dict.fromkeys((*op.results, *outer.results))):
        result.type = with_scalar(result.type, target)


def _is_normal(e: FormulaEmitter, wide: Value, source: FloatType) -> Value:
    """A subnormal number of the source type may be a normal one of the wide type."""
    size, format = e.apply(math.AbsFOp, wide), source.format
    is_finite = e.compare("ole", size, format.decode(format.largest))
    return e.apply(arith.AndIOp, e.compare("oge", size, 2.0**format.min_exponent), is_finite)
