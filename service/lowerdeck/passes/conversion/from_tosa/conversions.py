"""Upstream's tosa-to-* passes. Each lowers the ops that upstream's does, and none makes new TOSA ops."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import ClassVar

from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects.tosa import shapes
from lowerdeck.dialects.tosa.casts import ApplyScaleOp
from lowerdeck.dialects.tosa.control import CustomOp
from lowerdeck.dialects.tosa.windows import Conv2dOp
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.base import Context, Pass, PatternPass, option
from lowerdeck.passes.conversion.arrays.front_end import Lowering
from lowerdeck.passes.conversion.from_tosa import casts, control, elementwise, layout, reductions, resize, windows
from lowerdeck.passes.conversion.from_tosa.front_end import Tosa
from lowerdeck.rewrite.walk import Rewriter

Table = Mapping[type[Operation], Lowering]


class _Conversion(Pass):
    table: ClassVar[Table]

    def lowerings(self) -> Table:
        return self.table

    def run(self, root: Operation, context: Context) -> None:
        lowers = set(self.lowers())
        if any(type(op) in lowers for op in root.walk()):
            Tosa(root, context.symbols, self.lowerings()).run()

    def lowers(self) -> Collection[type[Operation]]:
        return self.lowerings().keys()


def _refuse_custom(op: CustomOp, *_: object) -> None:
    name = f"'{op.operator_name[:80]}' of the domain '{op.domain_name[:80]}'"
    raise op.error(f"calls {name}, which has no meaning here", code="unsupported", hint="write it with other ops")


class TosaToLinalg(_Conversion, name="tosa-to-linalg"):
    """Lowers TOSA's elementwise ops, casts, reductions, FFTs, resize, gather, reverse and tile to linalg.generic."""

    ignored_options = ("aggressive-reduce-constant", "disable-tosa-decompositions")
    table: ClassVar[Table] = {
        **elementwise.LOWERINGS,
        **casts.LOWERINGS,
        **reductions.LOWERINGS,
        **resize.LOWERINGS,
        **layout.TO_LINALG,
        CustomOp: _refuse_custom,
    }


class TosaToLinalgNamed(_Conversion, name="tosa-to-linalg-named"):
    """Lowers TOSA's matrix products, convolutions and pools to linalg's named ops, and its transposes."""

    prefer_conv2d_kernel_layout_hwcf: bool = option(default=False, help="Transpose conv2d's weights to [H, W, C, F].")
    table: ClassVar[Table] = {**windows.LOWERINGS, **windows.TRANSPOSED, **layout.TO_NAMED}

    def lowerings(self) -> Table:
        return {**self.table, Conv2dOp: windows.conv2d_as_hwcf} if self.prefer_conv2d_kernel_layout_hwcf else self.table


class TosaOptionalDecompositions(_Conversion, name="tosa-optional-decompositions"):
    """Turns each tosa.transpose_conv2d into an ordinary convolution of linalg."""

    table = windows.TRANSPOSED


class TosaToTensor(_Conversion, name="tosa-to-tensor"):
    """Lowers TOSA's concat, pad, reshape and slice to the tensor dialect, and removes unused shape ops."""

    table = layout.TO_TENSOR

    def lowers(self) -> Collection[type[Operation]]:
        return (*self.table, *shapes.ALL)


class TosaToArith(_Conversion, name="tosa-to-arith"):
    """Lowers tosa.const, and on request tosa.apply_scale, to arith."""

    include_apply_rescale: bool = option(default=False, help="Lower tosa.apply_scale too.")
    ignored_options = ("use-32-bit",)

    def lowerings(self) -> Table:
        return {**layout.TO_ARITH, **casts.APPLY_SCALE} if self.include_apply_rescale else layout.TO_ARITH

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        if survey.has(ApplyScaleOp):
            return TosaToArith(include_apply_rescale=True)
        return super().planned_for(survey, context)


class TosaToScf(_Conversion, name="tosa-to-scf"):
    """Lowers tosa.cond_if, tosa.while_loop and tosa.scatter to scf."""

    table = layout.TO_SCF

    def run(self, root: Operation, context: Context) -> None:
        Rewriter(root, context.symbols).apply(control.TO_SCF)
        super().run(root, context)

    def lowers(self) -> Collection[type[Operation]]:
        return (*self.table, *control.TO_SCF)


class TosaToMlProgram(PatternPass, name="tosa-to-mlprogram"):
    """Lowers TOSA's variables to ml_program's globals."""

    patterns = control.TO_GLOBALS
    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():  # an access finds its variable's type there, even once that has been replaced
            if op.is_symbol_table:
                context.symbols.of(op)
        super().run(root, context)


class TosaToLinalgPipeline(Pass, name="tosa-to-linalg-pipeline"):
    """Infers TOSA's shapes, folds its constants, and runs tosa-to-linalg-named and tosa-to-linalg."""

    def expansion(self) -> str:
        preparation = "tosa-infer-shapes,tosa-make-broadcastable,tosa-layerwise-constant-fold"
        return f"{preparation},tosa-to-linalg-named,tosa-to-linalg"
