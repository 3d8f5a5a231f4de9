"""Applies a function of scalars to constants: scalars, splats, dense vectors and poison."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects.ub import POISON
from lowerdeck.ir.attributes import ScalarAttr, scalar_attr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.types import ScalarType, TensorType, VectorType, scalar_of

Constants = Sequence[Attribute | None]

# Beyond these limits, a chain of folds would cost far more than the size of its input.
MAX_FOLDED_ELEMENTS = 1024
MAX_FOLDED_WIDTH = 4096


def splat_of(constant: Attribute | None) -> ScalarAttr | None:
    """A scalar constant, or the one that fills a splat."""
    if isinstance(constant, DenseElementsAttr):
        return constant.at(0) if constant.is_splat and isinstance(constant.type.element, ScalarType) else None
    return constant if isinstance(constant, ScalarAttr) else None


def filled(raw: int, type: Type) -> Attribute | None:
    """The constant of `type` whose every element is the integer, or has the float bits, `raw`."""
    return _assemble([raw], type)


def fold_elements(constants: Constants, type: Type, compute: Callable[..., int | None]) -> Attribute | None:
    """Folds elementwise. `compute` maps a raw element of each constant to one of `type`, or to None to decline."""
    if POISON in constants:
        return POISON
    columns = []
    for constant in constants:
        if not isinstance(constant, ScalarAttr | DenseElementsAttr) or not _is_foldable(constant.type):
            return None
        columns.append(constant.values if isinstance(constant, DenseElementsAttr) else (constant.raw,))
    length = max(map(len, columns))
    if not 0 < length <= MAX_FOLDED_ELEMENTS or not _is_foldable(type):
        return None
    raws = []
    for elements in zip(*(column * (length // len(column)) for column in columns), strict=True):
        raw = compute(*elements)
        if raw is None:
            return None
        raws.append(raw)
    return _assemble(raws, type)


def _is_foldable(type: Type) -> bool:
    scalar = scalar_of(type)
    return isinstance(scalar, ScalarType) and 0 < scalar.width <= MAX_FOLDED_WIDTH


def _assemble(raws: Sequence[int], type: Type) -> Attribute | None:
    scalar = scalar_of(type)
    if not isinstance(scalar, ScalarType) or (
        isinstance(type, TensorType) and (type.shape is None or None in type.shape)
    ):
        return None
    if isinstance(type, VectorType | TensorType):
        return DenseElementsAttr.of(type, [scalar_attr(raw, scalar) for raw in raws])
    return scalar_attr(raws[0], scalar)
