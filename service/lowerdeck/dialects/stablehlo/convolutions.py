"""convolution and dynamic_conv, whose constraints are numbered alike."""

from __future__ import annotations

from abc import abstractmethod

from lowerdeck.dialects.stablehlo.convolution_syntax import DIMENSION_NUMBERS, REVERSALS, Window
from lowerdeck.dialects.stablehlo.dots import PRECISIONS
from lowerdeck.dialects.stablehlo.syntax import FUNCTIONAL, INTEGER_LIST
from lowerdeck.dialects.stablehlo.types import INTEGER_TENSOR, TENSOR, rank_of, shape_of
from lowerdeck.dialects.stablehlo.windows import PADDING, Slide, WindowOp, slides_from
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.fields import Attr, Operand, OptionalAttr, Result
from lowerdeck.ir.layouts import Extent
from lowerdeck.syntax.kinds import I64_ATTR


class Convolution(WindowOp):
    lhs = Operand(TENSOR)
    rhs = Operand(TENSOR)
    window_strides = Attr(INTEGER_LIST, default=())
    lhs_dilation = Attr(INTEGER_LIST, default=())
    rhs_dilation = Attr(INTEGER_LIST, default=())
    window_reversal = Attr(REVERSALS, default=())
    dimension_numbers = Attr(DIMENSION_NUMBERS)
    feature_group_count = Attr(I64_ATTR)
    batch_group_count = Attr(I64_ATTR)
    precision_config = OptionalAttr(PRECISIONS)
    result = Result(TENSOR)

    def slides(self, padding: DenseElementsAttr | None) -> list[Slide]:
        return slides_from(rank_of(self.lhs) - 2, self.window_strides, padding, self.lhs_dilation, self.rhs_dilation)

    @abstractmethod
    def _window_counts(self) -> list[Extent]:
        """Also verifies the padding."""

    def verify(self) -> None:
        rank = rank_of(self.lhs)
        if not 2 <= rank == rank_of(self.rhs):
            raise self.broken(
                "C1", f"needs operands of one rank, at least 2, but has {self.lhs.type} and {self.rhs.type}"
            )
        self.require_steps("C2", "C3", "window_strides", self.window_strides, rank - 2)
        self.require_steps("C5", "C6", "lhs_dilation", self.lhs_dilation, rank - 2)
        self.require_steps("C7", "C8", "rhs_dilation", self.rhs_dilation, rank - 2)
        if self.window_reversal:
            self.require_length("C9", "window_reversal", self.window_reversal, rank - 2)
        rules = (("input", "C12", "C13"), ("kernel", "C17", "C18"), ("output", "C19", "C20"))
        for layout, (name, of_length, of_dimensions) in zip(self.dimension_numbers.layouts, rules, strict=True):
            self.require_length(of_length, f"{name}_spatial_dimensions", layout.spatial, rank - 2)
            self.require_in_range(of_dimensions, f"{name}_dimensions", layout.dimensions, rank)
            self.require_unique(of_dimensions, f"{name}_dimensions", layout.dimensions)
        self._verify_groups()
        self.require(len(self.precision_config or ()) <= 2, "C24", "takes one precision for each operand")
        self.require(rank_of(self.result) == rank, "C26", f"needs a result of rank {rank}, not {self.result.type}")
        input, kernel, output = self.dimension_numbers.layouts
        batch, features = shape_of(self.lhs)[input.batch], shape_of(self.rhs)[kernel.batch]
        shape = output.arrange(batch and batch // self.batch_group_count, features, self._window_counts())
        self.require_shape("C25", self.result, shape)

    def _verify_groups(self) -> None:
        by_feature, by_batch = self.feature_group_count, self.batch_group_count
        self.require(by_feature > 0, "C21", f"needs a positive 'feature_group_count', not {by_feature}")
        self.require(by_batch > 0, "C22", f"needs a positive 'batch_group_count', not {by_batch}")
        self.require(1 in (by_feature, by_batch), "C23", "cannot have both feature groups and batch groups")
        input, kernel, _ = self.dimension_numbers.layouts
        batch, features = (shape_of(self.lhs)[dimension] for dimension in (input.batch, input.feature))
        outputs, inputs = (shape_of(self.rhs)[dimension] for dimension in (kernel.batch, kernel.feature))
        for constraint, size, what, groups in (
            ("C10", batch, "inputs of a batch", by_batch),
            ("C11", features, "input features", by_feature),
            ("C15", outputs, "output features", by_batch),
            ("C16", outputs, "output features", by_feature),
        ):
            self.require((size or 0) % groups == 0, constraint, f"cannot split {size} {what} into {groups} groups")
        if features is not None and inputs not in (None, features // by_feature):
            message = f"needs a kernel for {features // by_feature} input features, but {self.rhs.type} has {inputs}"
            raise self.broken("C14", message)


class ConvolutionOp(Convolution, name="stablehlo.convolution"):
    """Dot products of a kernel with each window of a tensor."""

    padding = OptionalAttr(PADDING)
    format = ("( $lhs , $rhs ) dim_numbers = $dimension_numbers , window =", Window(), FUNCTIONAL)

    def _window_counts(self) -> list[Extent]:
        self.require_padding("C4", self.padding, rank_of(self.lhs) - 2)
        input, kernel, _ = self.dimension_numbers.layouts
        sizes, window = [shape_of(self.lhs)[i] for i in input.spatial], [shape_of(self.rhs)[i] for i in kernel.spatial]
        return list(map(Slide.window_count, self.slides(self.padding), sizes, window))


class DynamicConvOp(Convolution, name="stablehlo.dynamic_conv"):
    """A convolution whose padding is an operand."""

    padding = Operand(INTEGER_TENSOR)

    def _window_counts(self) -> list[Extent]:
        self.require_shape("C4", self.padding, (rank_of(self.lhs) - 2, 2), "'padding'")
        return [None] * (rank_of(self.lhs) - 2)
