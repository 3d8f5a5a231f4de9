"""Windows that slide over a padded and dilated tensor, and the ops that reduce them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.dialects.stablehlo.base import HloOp, RegionOp, body
from lowerdeck.dialects.stablehlo.syntax import INTEGER_LIST
from lowerdeck.dialects.stablehlo.types import SCALAR_TENSOR, TENSOR, element_of, rank_of, scalar_tensor, shape_of
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.fields import Attr, Operand, Operands, OptionalAttr, Result, Results
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I1, I64
from lowerdeck.syntax.kinds import Instance

PADDING = Instance(DenseElementsAttr, "dense i64 elements", lambda attr: attr.element is I64)


class Slide(NamedTuple):
    """How a window moves along one dimension."""

    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    window_dilation: int = 1

    def window_count(self, size: Extent, window: Extent) -> Extent:
        if size is None or window is None:
            return None
        padded = self.low + max((size - 1) * self.base_dilation + 1, 0) + self.high
        span = max((window - 1) * self.window_dilation + 1, 0)
        return 0 if padded == 0 or span > padded else (padded - span) // self.stride + 1


def slides_from(
    rank: int,
    strides: Sequence[int],
    padding: DenseElementsAttr | None,
    base_dilations: Sequence[int] = (),
    window_dilations: Sequence[int] = (),
) -> list[Slide]:
    """An empty list stands for the default in every dimension."""
    lows, highs = padding.array.T.tolist() if padding is not None and padding.size else ([0] * rank, [0] * rank)
    ones = [1] * rank
    return list(map(Slide, strides or ones, lows, highs, base_dilations or ones, window_dilations or ones))


class WindowOp(HloOp):
    def require_steps(self, of_length: str, of_sign: str, name: str, steps: Sequence[int], rank: int) -> None:
        """Strides or dilations, which may be left out."""
        if steps:
            self.require_length(of_length, name, steps, rank)
            self.require(min(steps) > 0, of_sign, f"needs positive values in '{name}', but has {list(steps)}")

    def require_padding(self, constraint: str, padding: DenseElementsAttr | None, rank: int) -> None:
        if padding is not None and padding.shape not in ((rank, 2), (0, 2)):
            raise self.broken(constraint, f"needs the shape [{rank}, 2] for 'padding', which is {padding.type}")


class _Pooling(RegionOp, WindowOp):
    window_strides = Attr(INTEGER_LIST, default=())
    padding = OptionalAttr(PADDING)

    def slides(self) -> list[Slide]:
        return slides_from(rank_of(self.operands[0]), self.window_strides, self.padding)

    def _verify_window(self, window: Sequence[int], of_padding: str) -> None:
        rank = rank_of(self.operands[0])
        self.require_length("C4", "window_dimensions", window, rank)
        self.require_steps("C4", "C5", "window_dimensions", window, rank)
        self.require_steps("C6", "C7", "window_strides", self.window_strides, rank)
        self.require_padding(of_padding, self.padding, rank)

    def _window_counts(self, window: Sequence[int]) -> list[Extent]:
        return list(map(Slide.window_count, self.slides(), shape_of(self.operands[0]), window))


class ReduceWindowOp(_Pooling, name="stablehlo.reduce_window"):
    """Reduces each window of one or more tensors."""

    values = Operands(TENSOR)  # the inputs, and then an initial value for each
    window_dimensions = Attr(INTEGER_LIST)
    base_dilations = Attr(INTEGER_LIST, default=())
    window_dilations = Attr(INTEGER_LIST, default=())
    outputs = Results(TENSOR)
    body = body()

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.values[: len(self.outputs)]

    def slides(self) -> list[Slide]:
        rank = rank_of(self.values[0])
        return slides_from(rank, self.window_strides, self.padding, self.base_dilations, self.window_dilations)

    def verify(self) -> None:
        is_paired = 0 < len(self.values) == 2 * len(self.outputs)
        self.require(is_paired, "C1", "needs an input and an initial value for each of its results, and at least one")
        self.require_same_shape("C2", *self.inputs)
        for input, init in zip(self.inputs, self.values[len(self.outputs) :], strict=True):
            self.require_shape("I2", init, (), "an initial value")
            self.require_element("C3", init, element_of(input), "an initial value")
        rank = rank_of(self.inputs[0])
        self._verify_window(self.window_dimensions, "C12")
        self.require_steps("C8", "C9", "base_dilations", self.base_dilations, rank)
        self.require_steps("C10", "C11", "window_dilations", self.window_dilations, rank)
        self.require_same_shape("C14", *self.outputs)
        for output in self.outputs:
            self.require_shape("C15", output, self._window_counts(self.window_dimensions))

    def verify_regions(self) -> None:
        elements = self.require_reducer("C13", "body", self.body, list(map(element_of, self.inputs)))
        for output, element in zip(self.outputs, elements, strict=True):
            self.require_element("C16", output, element)


class SelectAndScatterOp(_Pooling, name="stablehlo.select_and_scatter"):
    """Selects one position in each window, and accumulates that window's element of `source` there."""

    operand = Operand(TENSOR)
    source = Operand(TENSOR)
    init_value = Operand(SCALAR_TENSOR)
    window_dimensions = Attr(INTEGER_LIST, default=())
    result = Result(TENSOR)
    select = body()
    scatter = body()

    def verify(self) -> None:
        self.require_same_element("C1", self.operand, self.source)
        self.require_element("C3", self.init_value, element_of(self.operand), "the initial value")
        self._verify_window(self.window_dimensions, "C8")
        self.require_shape("C2", self.source, self._window_counts(self.window_dimensions), "'source'")
        self.require_shape("C11", self.result, shape_of(self.operand))

    def verify_regions(self) -> None:
        element = element_of(self.operand)
        self.require_region("C9", "select", self.select, [scalar_tensor(element)] * 2, [scalar_tensor(I1)])
        self.require_element("C12", self.result, self.require_reducer("C10", "scatter", self.scatter, [element])[0])
