"""What the ops that take a rectangular part of a memref or a tensor share."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.mixed import DYNAMIC, Mixed, MixedList, mixed, split_mixed, verify_mixed
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operand, Operands
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import INDEX, Shape
from lowerdeck.syntax.kinds import I64_ARRAY
from lowerdeck.syntax.op import Op

WINDOW_FORMAT = tuple(MixedList(name, f"static_{name}") for name in ("offsets", "sizes", "strides"))


def window_fields(offsets: Sequence[Mixed], sizes: Sequence[Mixed], strides: Sequence[Mixed]) -> dict[str, object]:
    """For `Builder.build`."""
    fields: dict[str, object] = {}
    for name, items in (("offsets", offsets), ("sizes", sizes), ("strides", strides)):
        fields[f"static_{name}"], fields[name] = split_mixed(items)
    return fields


class Window(Op):
    """Offsets, sizes and strides, each a mixed list."""

    source = Operand()
    offsets = Operands(INDEX)
    sizes = Operands(INDEX)
    strides = Operands(INDEX)
    static_offsets = Attr(I64_ARRAY)
    static_sizes = Attr(I64_ARRAY)
    static_strides = Attr(I64_ARRAY)

    @classmethod
    def create(
        cls,
        builder: Builder,
        source: Value,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed],
        type: Type,
    ) -> Value:
        return builder.build(cls, source=source, result=type, **window_fields(offsets, sizes, strides)).results[0]

    @property
    def mixed_offsets(self) -> list[Mixed]:
        return mixed(self.static_offsets, self.offsets)

    @property
    def mixed_sizes(self) -> list[Mixed]:
        return mixed(self.static_sizes, self.sizes)

    @property
    def mixed_strides(self) -> list[Mixed]:
        return mixed(self.static_strides, self.strides)

    def verify_lists(self, offsets: int, rank: int) -> None:
        for noun, static, dynamic, due in (
            ("offset", self.static_offsets, self.offsets, offsets),
            ("size", self.static_sizes, self.sizes, rank),
            ("stride", self.static_strides, self.strides, rank),
        ):
            if len(static) != due:
                raise self.error(f"needs {count(due, noun)}, but has {len(static)}")
            verify_mixed(self, noun, static, dynamic)
            negative = [number for number in static if DYNAMIC < number < 0]
            if negative and noun != "stride":
                raise self.error(f"has the negative {noun} {negative[0]}")

    def verify_bounds(self, shape: Shape) -> None:
        windows = zip(shape, self.static_offsets, self.static_sizes, self.static_strides, strict=True)
        for dimension, (extent, first, size, step) in enumerate(windows):
            if extent is None or first == DYNAMIC:
                continue
            last = first if DYNAMIC in (size, step) else max(first, first + (size - 1) * step)
            if last >= extent:
                raise self.error(f"reaches index {last} of dimension {dimension}, whose size is {extent}")
