"""TOSA before version 1.0: shapes, shifts and zero points were attributes, and a permutation was an operand."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.tosa import ShapeType, casts, control, elementwise, layout, reductions, shapes, windows
from lowerdeck.dialects.tosa.attributes import ZeroPoints
from lowerdeck.dialects.tosa.base import ROUNDING_MODE, FunctionalOp
from lowerdeck.ir.attributes import (
    FALSE,
    ArrayAttr,
    DenseArrayAttr,
    DictionaryAttr,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    TypeAttr,
)
from lowerdeck.ir.dense import DenseElementsAttr, constant_attr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F16, F32, I1, I8, I16, I32, I64, FloatType, IntegerType, TensorType, scalar_of
from lowerdeck.legacy.findings import conflict
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.rules import Mender, form, rename_attr, repairs, require
from lowerdeck.syntax.formats import ensure_terminator
from lowerdeck.syntax.kinds import I32_ATTR, I64_ARRAY, Enum
from lowerdeck.syntax.registry import OPS

_FUNCTIONAL = " ".join(name for name, definition in OPS.items() if issubclass(definition, FunctionalOp))
_WEIGHTED = " ".join(name for name, definition in OPS.items() if issubclass(definition, windows.Weighted))


def _integers(attr: Attribute | None) -> tuple[int, ...] | None:
    if isinstance(attr, DenseElementsAttr) and isinstance(attr.element, IntegerType):
        return shapes.numbers_in(attr) if attr.size <= shapes.MAX_SIZES else None
    if isinstance(attr, DenseArrayAttr) and isinstance(attr.element, IntegerType):
        return attr.values
    if isinstance(attr, ArrayAttr) and all(isinstance(item, IntegerAttr) for item in attr.items):
        return tuple(item.value for item in attr.items if isinstance(item, IntegerAttr))
    return (attr.value,) if isinstance(attr, IntegerAttr) else None


def _take(op: Operation, key: str) -> Attribute | None:
    attr = op.attrs.get(key)
    op.set_attr(key, None)
    return attr


def _elements(op: Operation, operands: int) -> list[Type] | None:
    """Of the operands and the one result, if the op has that many and all are tensors of numbers."""
    types = (*op.operand_types, *op.result_types)
    is_plain = all(isinstance(t, TensorType) and isinstance(t.element, IntegerType | FloatType) for t in types)
    return list(map(scalar_of, types)) if is_plain and (len(op.operands), len(op.results)) == (operands, 1) else None


def _tensor(mender: Mender, numbers: Sequence[int], element: Type) -> Value:
    type = TensorType((len(numbers),), element)
    values = constant_attr(numbers[0], type) if len(numbers) == 1 else DenseElementsAttr(type, tuple(numbers))
    return mender.build(shapes.ConstOp, values=values, output=type).output


def _constant_operand(op: Operation, position: int, what: str) -> tuple[int, ...]:
    maker = op.operands[position].op
    numbers = _integers(maker.attrs.get("values", maker.attrs.get("value")) if maker and not maker.operands else None)
    if numbers is None:
        raise conflict(op, f"takes its {what} from a tensor that is not a constant", "make it a tosa.const")
    return numbers


def _zero_points(op: Operation, mender: Mender, **elements: Type) -> list[Value]:
    info = _take(op, "quantization_info")
    given = dict(info.entries) if isinstance(info, DictionaryAttr | ZeroPoints) else {}
    return [_tensor(mender, (_integers(given.get(key)) or (0,))[:1], element) for key, element in elements.items()]


@repairs(_FUNCTIONAL)
def _attribute_kinds(op: Operation, mender: Mender) -> None:
    for key, field in op.signature.attrs.items():
        attr, kind = op.attrs.get(key), field.kind
        if isinstance(kind, Enum) and isinstance(attr, StringAttr) and attr.value in kind.cases:
            mender.note(f'{key} = "{attr.value}"', f"{key} = {attr.value}")
            op.set_attr(key, kind.wrap(attr.value))
        elif kind is I32_ATTR and isinstance(attr, IntegerAttr) and attr.type is I64 and abs(attr.value) < 1 << 31:
            mender.note(f"{key} = n : i64", f"{key} = n : i32")
            op.set_attr(key, I32_ATTR.wrap(attr.value))
        elif kind is I64_ARRAY and isinstance(attr, ArrayAttr) and (numbers := _integers(attr)) is not None:
            mender.note(f"{key} = [...]", f"{key} = array<i64: ...>")
            op.set_attr(key, I64_ARRAY.wrap(numbers))


@repairs("tosa.const tosa.const_shape")
def _value(op: Operation, mender: Mender) -> None:
    rename_attr(op, "value", "values", mender)


_SHAPE_ATTRIBUTES = {
    layout.ReshapeOp.name: ("new_shape",),
    layout.SliceOp.name: ("start", "size"),
    layout.TileOp.name: ("multiples",),
    windows.ResizeOp.name: ("scale", "offset", "border"),
}


@repairs(" ".join(_SHAPE_ATTRIBUTES))
def _shape_attributes(op: Operation, mender: Mender) -> None:
    keys = _SHAPE_ATTRIBUTES[op.name]
    if len(op.operands) == 1 and all(_integers(op.attrs.get(key)) is not None for key in keys):
        mender.note(f"the attribute {keys[0]} of {op.name}", "a !tosa.shape operand")
        lists = [[layout.UNSTATED if n == -(1 << 63) else n for n in _integers(_take(op, key)) or ()] for key in keys]
        op.set_operands([*op.operands, *(shapes.constant_shape(mender, sizes) for sizes in lists)])


@repairs(layout.TransposeOp.name)
def _permutation(op: Operation, mender: Mender) -> None:
    if len(op.operands) == 2 and "perms" not in op.attrs:
        mender.note("tosa.transpose %x, %perms", "tosa.transpose %x {perms = array<i32: ...>}")
        op.set_attr("perms", DenseArrayAttr(I32, _constant_operand(op, 1, "permutation")))
        op.set_operands(op.operands[:1])


@repairs(layout.PadOp.name)
def _padding(op: Operation, mender: Mender) -> None:
    if len(op.operands) not in (2, 3) or not isinstance(
        element := scalar_of(op.operands[0].type), IntegerType | FloatType
    ):
        return
    x, padding, *value = op.operands
    if not isinstance(padding.type, ShapeType):
        mender.note("tosa.pad with a tensor of amounts", "a !tosa.shape operand")
        padding = shapes.constant_shape(mender, _constant_operand(op, 1, "padding"))
    if not value:
        mender.note("tosa.pad without pad_const", "a third operand")
        value = _zero_points(op, mender, input_zp=element)
    elif value[0].type is TensorType((), element):
        mender.note("a pad_const of rank 0", "one of shape [1]")
        shape = shapes.constant_shape(mender, [1])
        value = [mender.value(layout.ReshapeOp, (value[0], shape), TensorType((1,), element))]
    op.set_operands([x, padding, *value])


@repairs(elementwise.MulOp.name)
def _shift(op: Operation, mender: Mender) -> None:
    if len(op.operands) == 2:
        mender.note("tosa.mul %a, %b {shift = n}", "tosa.mul %a, %b, %shift")
        op.set_operands([*op.operands, _tensor(mender, (_integers(_take(op, "shift")) or (0,))[:1], I8)])


@repairs(elementwise.ClampOp.name)
def _bounds(op: Operation, mender: Mender) -> None:
    """There was a pair for integers, as i64, and one for floats."""
    if not (elements := _elements(op, 1)) or "min_val" in op.attrs:
        return
    element = elements[0]
    for end in ("min", "max"):
        integer, real = _take(op, f"{end}_int"), _take(op, f"{end}_fp")
        if isinstance(element, FloatType) and isinstance(real, FloatAttr):
            op.set_attr(f"{end}_val", FloatAttr.of(real.value, element))
        elif isinstance(element, IntegerType) and isinstance(integer, IntegerAttr):
            low = 0 if element.signedness == "unsigned" else -(1 << element.width >> 1)
            op.set_attr(
                f"{end}_val", IntegerAttr(min(max(integer.value, low), low + (1 << element.width) - 1), element)
            )
        if integer or real:
            mender.note("min_int, max_int, min_fp and max_fp of tosa.clamp", "min_val and max_val")


def _add_zero_points(op: Operation, mender: Mender, **elements: Type) -> None:
    mender.note(f"{op.name} without zero points", f"the operands {' and '.join(elements)}")
    op.set_operands([*op.operands, *_zero_points(op, mender, **elements)])


@repairs(elementwise.NegateOp.name)
def _negate(op: Operation, mender: Mender) -> None:
    if elements := _elements(op, 1):
        _add_zero_points(op, mender, input_zp=elements[0], output_zp=elements[1])


@repairs(reductions.MatMulOp.name)
def _matmul(op: Operation, mender: Mender) -> None:
    if elements := _elements(op, 2):
        _add_zero_points(op, mender, a_zp=elements[0], b_zp=elements[1])


def _add_accumulator(op: Operation, result: Type) -> None:
    if "acc_type" not in op.attrs:
        accumulator = F32 if isinstance(result, FloatType) else I32
        op.set_attr("acc_type", TypeAttr(result if result in (F16, IntegerType(48)) else accumulator))


@repairs(windows.AvgPool2dOp.name)
def _avg_pool2d(op: Operation, mender: Mender) -> None:
    if elements := _elements(op, 1):
        _add_zero_points(op, mender, input_zp=elements[0], output_zp=elements[1])
        _add_accumulator(op, elements[1])


@repairs(_WEIGHTED)
def _convolution(op: Operation, mender: Mender) -> None:
    if elements := _elements(op, 3):
        _add_zero_points(op, mender, input_zp=elements[0], weight_zp=elements[1])
        _add_accumulator(op, elements[3])
        op.set_attr("out_shape", None)


@repairs(casts.RescaleOp.name)
def _rescale(op: Operation, mender: Mender) -> None:
    keys = ("multiplier", "shift", "input_zp", "output_zp")
    if (elements := _elements(op, 1)) and all(_integers(op.attrs.get(key)) for key in keys):
        mender.note("the attributes multiplier, shift, input_zp and output_zp of tosa.rescale", "operands")
        types = (I16 if op.attrs.get("scale32") is FALSE else I32, I8, *elements)
        made = [_tensor(mender, _integers(_take(op, key)) or (), type) for key, type in zip(keys, types, strict=True)]
        op.set_operands([*op.operands, *made])
        for key, element in zip(("input_unsigned", "output_unsigned"), elements, strict=True):
            if key not in op.attrs:
                op.set_attr(key, IntegerAttr(isinstance(element, IntegerType) and element.signedness == "unsigned", I1))


@repairs(f"{casts.RescaleOp.name} {casts.ApplyScaleOp.name}")
def _double_round(op: Operation, mender: Mender) -> None:
    if "rounding_mode" not in op.attrs and isinstance(op.attrs.get("double_round"), IntegerAttr):
        mender.note("the attribute double_round", "rounding_mode")
        mode = "SINGLE_ROUND" if _take(op, "double_round") is FALSE else "DOUBLE_ROUND"
        op.set_attr("rounding_mode", ROUNDING_MODE.wrap(mode))


@form(control.IfOp.name, "tosa.cond_if %c -> T", "tosa.cond_if %c : tensor<i1> -> T")
def _cond_if(parser: LegacyParser, loc: Location) -> Operation:
    condition = parser.operand()
    require(parser, parser.token in ("->", "{"))
    results = parser.optional_arrow_types()
    parser.commit()
    operands, then_graph = [parser.resolve(condition, TensorType((), I1))], parser.region()
    parser.expect("else")
    regions = (then_graph, parser.region())
    for region in regions:
        ensure_terminator(region, control.YieldOp.name, loc)
    return control.IfOp(loc, operands, results, parser.attr_dict(), regions)
