"""Products, convolutions and pooling: the named ops that reduce. Each is a row of a table.

A row spells its loops, outermost first, and then each operand's subscripts. A capital letter is a loop that is
reduced. In the first operand, `d`, `h` and `w` slide a window: `h` stands for `h * stride + H * dilation`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import ClassVar

from lowerdeck.dialects.linalg.named import Named, Remappable
from lowerdeck.dialects.linalg.scalars import CAST, Scalars
from lowerdeck.ir.affine import AffineDim, AffineExpr, AffineMap
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.fields import Attr, OptionalAttr
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I64
from lowerdeck.syntax.kinds import Instance
from lowerdeck.syntax.op import define

_MATMULS = {
    "matmul": "mnK: mK Kn mn",
    "batch_matmul": "bmnK: bmK bKn bmn",
    "batch_reduce_matmul": "BmnK: BmK BKn mn",
}
_PRODUCTS = {
    "dot": "K: K K -",
    "matvec": "mK: mK K m",
    "vecmat": "nK: K Kn n",
    "batch_matvec": "bmK: bmK bK bm",
    "batch_vecmat": "bnK: bK bKn bn",
    "mmt4d": "mnKijL: mKiL nKjL mnij",
    "batch_mmt4d": "bmnKijL: bmKiL bnKjL bmnij",
    "conv_1d": "wW: w W w",
    "conv_2d": "hwHW: hw HW hw",
    "conv_3d": "dhwDHW: dhw DHW dhw",
}
_CONVOLUTIONS = {
    "conv_1d_nwc_wcf": "nwfWC: nwC WCf nwf",
    "conv_1d_ncw_fcw": "nfwCW: nCw fCW nfw",
    "conv_2d_nhwc_hwcf": "nhwfHWC: nhwC HWCf nhwf",
    "conv_2d_nhwc_fhwc": "nhwfHWC: nhwC fHWC nhwf",
    "conv_2d_nchw_fchw": "nfhwCHW: nChw fCHW nfhw",
    "conv_2d_ngchw_fgchw": "ngfhwCHW: ngChw fgCHW ngfhw",
    "conv_2d_ngchw_gfchw": "ngfhwCHW: ngChw gfCHW ngfhw",
    "conv_2d_nhwgc_gfhwc": "nhwgfHWC: nhwgC gfHWC nhwgf",
    "conv_3d_ndhwc_dhwcf": "ndhwfDHWC: ndhwC DHWCf ndhwf",
    "conv_3d_ncdhw_fcdhw": "nfdhwCDHW: nCdhw fCDHW nfdhw",
    "depthwise_conv_1d_nwc_wc": "nwcW: nwc Wc nwc",
    "depthwise_conv_1d_ncw_cw": "nwcW: ncw cW ncw",
    "depthwise_conv_1d_nwc_wcm": "nwcmW: nwc Wcm nwcm",
    "depthwise_conv_2d_nhwc_hwc": "nhwcHW: nhwc HWc nhwc",
    "depthwise_conv_2d_nchw_chw": "nhwcHW: nchw cHW nchw",
    "depthwise_conv_2d_nhwc_hwcm": "nhwcmHW: nhwc HWcm nhwcm",
    "depthwise_conv_3d_ndhwc_dhwc": "ndhwDHWc: ndhwc DHWc ndhwc",
    "depthwise_conv_3d_ncdhw_cdhw": "ndhwDHWc: ncdhw cDHW ncdhw",
    "depthwise_conv_3d_ndhwc_dhwcm": "ndhwmDHWc: ndhwc DHWcm ndhwcm",
}
_QUANTIZED_CONVOLUTIONS = (
    *("conv_2d_nhwc_hwcf", "conv_2d_nhwc_fhwc", "conv_2d_nchw_fchw", "conv_2d_ngchw_gfchw", "conv_2d_nhwgc_gfhwc"),
    *("conv_3d_ndhwc_dhwcf", "depthwise_conv_2d_nhwc_hwc", "depthwise_conv_2d_nhwc_hwcm"),
)
_POOLS = {
    "nwc": ("nwcW: nwc W nwc", ("sum", "max", "min", "max_unsigned", "min_unsigned")),
    "ncw": ("ncwW: ncw W ncw", ("sum", "max")),
    "nhwc": ("nhwcHW: nhwc HW nhwc", ("sum", "max", "min", "max_unsigned", "min_unsigned")),
    "nchw": ("nchwHW: nchw HW nchw", ("sum", "max")),
    "ndhwc": ("ndhwcDHW: ndhwc DHW ndhwc", ("sum", "max", "min")),
}
_POOL_FUNCTIONS = {"sum": "add", "max": "max_signed", "min": "min_signed"}

_PER_WINDOW_AXIS = Instance(
    DenseElementsAttr, "dense i64 elements, as in dense<2> : tensor<2xi64>", lambda attr: attr.type.element is I64
)


def _window_axes(row: str) -> list[str]:
    return [letter for letter in "dhw" if letter in row]


@functools.lru_cache(maxsize=256)
def _row_maps(row: str, strides: tuple[int, ...] = (), dilations: tuple[int, ...] = ()) -> tuple[AffineMap, ...]:
    loops, *operands = row.replace(":", "").split()
    plain: dict[str, AffineExpr] = {letter: AffineDim(position) for position, letter in enumerate(loops)}
    sliding = dict(plain)
    for number, axis in enumerate(_window_axes(row)):
        stride, dilation = (steps[number] if steps else 1 for steps in (strides, dilations))
        sliding[axis] = plain[axis] * stride + plain[axis.upper()] * dilation
    return tuple(
        AffineMap(len(loops), 0, tuple((plain if number else sliding)[letter] for letter in letters.strip("-")))
        for number, letters in enumerate(operands)
    )


def _multiply_add(scalars: Scalars, elements: Sequence[Value], cast: str = "cast_signed") -> Value:
    """Everything is converted to the output's type first. A quantized op has a zero point for each factor."""
    lhs, rhs, *zero_points, total = elements
    factors = []
    for number, factor in enumerate((lhs, rhs)):
        factor = scalars.cast(factor, total.type, cast)
        if zero_points:
            factor = scalars.apply("sub", factor, scalars.cast(zero_points[number], total.type, cast))
        factors.append(factor)
    return scalars.apply("add", total, scalars.apply("mul", *factors))


class Product(Named):
    row: ClassVar[str]
    takes = 2

    def steps(self) -> tuple[tuple[int, ...], ...]:
        """The strides and the dilations, if the op has them."""
        return ()

    def maps(self) -> Sequence[AffineMap]:
        lhs, rhs, output = _row_maps(self.row, *self.steps())
        return [lhs, rhs, *[AffineMap.projection(output.dims, ())] * (self.takes - 2), output]

    def compute(self, scalars: Scalars, elements: Sequence[Value]) -> Value:
        return _multiply_add(scalars, elements)


class _Windowed(Product):
    strides = OptionalAttr(_PER_WINDOW_AXIS)
    dilations = OptionalAttr(_PER_WINDOW_AXIS)

    def steps(self) -> tuple[tuple[int, ...], ...]:
        return tuple(
            () if attr is None else tuple(attr.at(axis).raw for axis in range(attr.size))
            for attr in (self.strides, self.dilations)
        )

    def verify_definition(self) -> None:
        super().verify_definition()
        axes = len(_window_axes(self.row))
        for key, attr in (("strides", self.strides), ("dilations", self.dilations)):
            if attr is not None and attr.shape != (axes,):
                raise self.error(f"needs '{key}' of type tensor<{axes}xi64>, not {attr.type}")


class _Pooling(_Windowed):
    """The second operand gives the window's shape, and is not read."""

    function: ClassVar[str]

    def compute(self, scalars: Scalars, elements: Sequence[Value]) -> Value:
        element, _, pooled = elements
        cast = "cast_unsigned" if self.function.endswith("_unsigned") else "cast_signed"
        return scalars.apply(self.function, pooled, scalars.cast(element, pooled.type, cast))


class _Contraction(Remappable):
    cast = Attr(CAST, default="cast_signed")
    takes = 2

    def compute(self, scalars: Scalars, elements: Sequence[Value]) -> Value:
        return _multiply_add(scalars, elements, self.cast)

    def loops_used(self) -> list[set[int]]:
        """By each operand."""
        if len(self.maps()) != 3:
            raise self.error(f"needs 3 indexing maps, not {len(self.maps())}")
        used = []
        for map in self.maps():
            loops = map.projected_dims
            if loops is None:
                hint = "linalg.generic takes any map"
                raise self.error(f"needs a different loop as each subscript, which {map} lacks", hint=hint)
            used.append(set(loops))
        return used


class Matmul(_Contraction):
    row: ClassVar[str]

    def default_maps(self) -> Sequence[AffineMap]:
        return _row_maps(self.row)

    def verify_definition(self) -> None:
        super().verify_definition()
        for number, (used, map, usual) in enumerate(
            zip(self.loops_used(), self.maps(), self.default_maps(), strict=True)
        ):
            allowed = set(usual.projected_dims or ())
            required = allowed if number == 2 else {usual.dims - 1}
            if map.dims != usual.dims or not required <= used <= allowed:
                change = "transpose" if number == 2 else "transpose or broadcast"
                message = f"needs indexing map {number} to {change} {usual}, but it is {map}"
                raise self.error(message, hint="linalg.contract takes any contraction")


class ContractOp(_Contraction, name="linalg.contract"):
    """Multiplies two operands and sums over the loops that the output's indexing map lacks."""

    def default_maps(self) -> Sequence[AffineMap]:
        return ()

    def verify_definition(self) -> None:
        super().verify_definition()
        lhs, rhs, output = self.loops_used()
        if lonely := (lhs ^ rhs) - output:
            raise self.error(f"uses d{min(lonely)} in one input only, so the output must have it too")
        if not (lhs & rhs) - output:
            raise self.error("needs a loop to sum over: one that both inputs use and the output does not")


def _define(family: type[Named], name: str, what: str, row: str, **body: object) -> None:
    lhs, rhs, output = (f"[{', '.join(letters.strip('-').lower())}]" for letters in row.split()[1:])
    define(family, f"linalg.{name}", f"{what} of {lhs} and {rhs}, accumulated into {output}.", row=row, **body)


for _name, _row in _MATMULS.items():
    _define(Matmul, _name, "The product", _row)
for _name in ("matmul", "batch_matmul"):
    _define(Product, f"quantized_{_name}", "The product, less zero points,", _MATMULS[_name], takes=4)
for _name, _row in _PRODUCTS.items():
    _define(Product, _name, "The convolution" if _window_axes(_row) else "The product", _row)
for _name, _row in _CONVOLUTIONS.items():
    _define(_Windowed, _name, "The convolution", _row)
for _name in _QUANTIZED_CONVOLUTIONS:
    _define(_Windowed, f"{_name}_q", "The convolution, less zero points,", _CONVOLUTIONS[_name], takes=4)
for _layout, (_row, _kinds) in _POOLS.items():
    for _kind in _kinds:
        _summary = f"Pools each window of an input laid out as {_layout} with {_kind}."
        define(
            _Pooling,
            f"linalg.pooling_{_layout}_{_kind}",
            _summary,
            row=_row,
            function=_POOL_FUNCTIONS.get(_kind, _kind),
        )
