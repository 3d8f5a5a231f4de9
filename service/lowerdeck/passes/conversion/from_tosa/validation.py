"""tosa-attach-target and tosa-validate: whether a module keeps to a level, profiles and extensions of TOSA.

The lowerings need none of this. It is for those who hand the module on to a device that implements only so much.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lowerdeck.dialects.tosa import attributes, casts, control, elementwise, layout, reductions, shapes, windows
from lowerdeck.dialects.tosa.attributes import TargetEnv
from lowerdeck.dialects.tosa.base import ShapeOp, only_number, sizes_of
from lowerdeck.ir.diagnostics import CompileError, did_you_mean
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import IntegerType, TensorType, bit_width
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.conversion.from_tosa.profiles import COMBINATIONS, Needs, combination

# Level 8k.
_RANK, _KERNEL, _STRIDE, _SCALE, _NESTING, _LIST, _BYTES = 6, 8192, 8192, 256, 6, 64, (1 << 32) - 1

_ELEMENTS = "i1 i4 i8 i16 i32 i48 i64 f16 bf16 f32 f8E4M3FN f8E5M2 f8E8M0FNU f6E2M3FN f6E3M2FN f4E2M1FN"
_ROUNDING_EXTENSIONS = {"DOUBLE_ROUND": "doubleround", "INEXACT_ROUND": "inexactround"}
_ATTACH = "tosa-attach-target sets the level, profiles and extensions"


def _parameters(op: Operation) -> list[Value]:
    """The operands that must be constants, unless the target has the `dynamic` extension."""
    named = ("shift", "multiplier", "table", "pad_const")
    fields = [field for field in op.signature.operands if field.name in named or field.name.endswith("_zp")]
    return [] if isinstance(op, casts.ApplyScaleOp) else [value for field in fields for value in field.values(op)]


def _data_types(op: Operation) -> list[Type]:
    """As the rows of `profiles` list them."""
    if isinstance(op, control.VariableOp):
        return [op.element]
    others = len(_parameters(op)) * (not isinstance(op, elementwise.TableOp))
    data = op.operands[isinstance(op, elementwise.SelectOp) : len(op.operands) - others]
    accumulator = [op.acc_type] if isinstance(op, windows.Weighted | windows.AvgPool2dOp) else []
    inputs, outputs = ([v.type.element for v in each if isinstance(v.type, TensorType)] for each in (data, op.results))
    return [*inputs, *accumulator, *outputs]


def _tensor_types(op: Operation) -> list[TensorType]:
    own = [op.type] if isinstance(op, control.VariableOp) else []
    return [type for type in (*op.operand_types, *op.result_types, *own) if isinstance(type, TensorType)]


def _amounts(op: Operation) -> Iterator[tuple[str, Sequence[int | None], int]]:
    """The quantities that a level limits, each with its limit."""
    if isinstance(op, windows.Windowed):
        yield "stride", op.stride, _STRIDE
    if isinstance(op, windows.Sliding):
        yield "padding", op.pad, _KERNEL
        yield "kernel size", [size and size * step for size, step in zip(op.window, op.dilations, strict=True)], _KERNEL
    if isinstance(op, windows.TransposeConv2dOp):
        yield "padding", op.out_pad, _KERNEL
        yield "kernel size", sizes_of(op.weight, 4)[1:3], _KERNEL
    if isinstance(op, reductions.FFT2dOp | reductions.RFFT2dOp):
        yield "transform size", sizes_of(op.input_real, 3)[1:], _KERNEL
    if isinstance(op, windows.ResizeOp):
        scale = shapes.known_sizes(op.scale)
        yield "scale", [up and down and up // down for up, down in (scale[:2], scale[2:])], _SCALE
    if isinstance(op, layout.ConcatOp | control.CustomOp | control.IfOp | control.WhileOp):
        yield "number of tensors", [len(op.inputs), len(op.results)], _LIST
    if isinstance(op, control.IfOp | control.WhileOp):
        yield (
            "nesting",
            [1 + sum(isinstance(each, control.IfOp | control.WhileOp) for each in op.ancestors())],
            _NESTING,
        )
    for type in _tensor_types(op):
        yield "rank", [type.rank], _RANK
        yield "size in bytes", [math.prod(n or 1 for n in type.shape or ()) * max(bit_width(type) // 8, 1)], _BYTES


def _level_problems(op: Operation) -> Iterator[str]:
    for type in _tensor_types(op):
        if not type.has_static_shape:
            yield f"has the type {type}, but level 8k needs static shapes"
    for what, amounts, bound in _amounts(op):
        for amount in amounts:
            if amount is not None and amount > bound:
                yield f"has a {what} of {amount}, but level 8k allows only {bound}"


def _unmet(needs: Needs, env: TargetEnv, what: str) -> Iterator[str]:
    if needs.profiles and set(needs.profiles).isdisjoint(env.profiles):
        yield f"needs the profile {' or '.join(needs.profiles)}{what}"
    if missing := sorted(needs.extensions.difference(env.extensions)):
        yield f"needs the extension {' and '.join(missing)}{what}"
    if needs.draft and env.version == "1.0":
        yield f"needs version 1.1.draft{what}"


def _value_problems(op: Operation) -> Iterator[str]:
    """The specification's ERROR_IF conditions that the verifier lets pass."""
    if isinstance(op, elementwise.MulOp) and (shift := only_number(op.shift)):
        if bit_width(op.input1.type) != 32 or not 0 <= shift <= 63:
            yield "needs a shift of 0, or for i32 one of 0 to 63"
    elif isinstance(op, elementwise.TableOp):
        entries = 256 if bit_width(op.input1.type) == 8 else 513
        if sizes_of(op.table, 1)[0] not in (None, entries):
            yield f"needs a table of {entries} entries"
    elif isinstance(op, casts.RescaleOp):
        source, result = bit_width(op.input.type), bit_width(op.output.type)
        if op.scale32 and source == 48:
            yield "cannot scale i48 with scale32 = true"
        if not op.scale32 and op.rounding_mode == "DOUBLE_ROUND":
            yield "needs scale32 = true for DOUBLE_ROUND"
        if op.input_unsigned and op.output_unsigned:
            yield "cannot have both an unsigned input and an unsigned output"
        if (op.input_unsigned or op.output_unsigned) and max(source, result) > 16:
            yield "takes or gives unsigned integers only between 8 and 16 bits"
    elif isinstance(op, layout.ReshapeOp | layout.SliceOp | layout.PadOp | layout.TileOp):
        if any(layout.UNSTATED in shapes.known_sizes(shape) for shape in shapes.shape_operands(op)):
            yield "needs every size stated, not -1"
    elif isinstance(op, control.IfOp | control.WhileOp) and _captures(op):
        yield "needs its regions to use only their arguments"


def _captures(op: Operation) -> bool:
    inside = op.walk()[1:]
    blocks = {each.parent for each in inside}
    return any(operand.block not in blocks for each in inside for operand in each.operands)


class Validate(Pass, name="tosa-validate"):
    """Checks TOSA ops against the module's tosa.target_env, or else against level 8k with both profiles."""

    strict_op_spec_alignment: bool = option(
        default=False, help="Check profiles, extensions and the specification's ERROR_IF conditions too."
    )
    allow_invalid_op_datatype_combinations: bool = option(
        default=False, help="Let an op have element types that no profile or extension gives it."
    )

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if op.dialect == "tosa":
                attached = (each.attrs.get(attributes.KEY) for each in op.ancestors())
                env = next((each for each in attached if isinstance(each, TargetEnv)), TargetEnv())
                for problem in self._problems(op, env):
                    raise op.error(problem, code="not_in_profile", hint=_ATTACH)

    def _problems(self, op: Operation, env: TargetEnv) -> Iterator[str]:
        is_strict = self.strict_op_spec_alignment
        may_be_unsigned = isinstance(op, casts.RescaleOp) and not is_strict
        for element in (type.element for type in _tensor_types(op)):
            if not (element.text in _ELEMENTS.split() or (may_be_unsigned and element.text in ("ui8", "ui16", "ui32"))):
                yield f"has elements of {element}, which TOSA lacks"
        if op.name in COMBINATIONS:
            types = [f"i{each.width}" if isinstance(each, IntegerType) else each.text for each in _data_types(op)]
            needs = COMBINATIONS[op.name].get(combination(types))
            if needs is None and not self.allow_invalid_op_datatype_combinations:
                yield f"is in no profile or extension for ({', '.join(types)})"
            if needs is not None and is_strict:
                yield from _unmet(needs, env, f" for ({', '.join(types)})")
        if is_strict and isinstance(op, control.IfOp | control.WhileOp):
            yield from _unmet(Needs(extensions=frozenset({"controlflow"})), env, "")
        if is_strict and isinstance(op, ShapeOp) and not isinstance(op, shapes.ConstShapeOp):
            yield from _unmet(Needs(extensions=frozenset({"shape"}), draft=True), env, "")
        if isinstance(op, casts.RescaleOp) and (extension := _ROUNDING_EXTENSIONS.get(op.rounding_mode)):
            yield from _unmet(Needs(extensions=frozenset({extension})), env, f" for {op.rounding_mode}")
        if "pro_int" in env.profiles and any(value.constant is None for value in _parameters(op)):
            yield from _unmet(Needs(extensions=frozenset({"dynamic"})), env, " for parameters that are not constants")
        if env.level != "none":
            yield from _level_problems(op)
        if is_strict:
            yield from _value_problems(op)


class AttachTarget(Pass, name="tosa-attach-target"):
    """Gives the module the tosa.target_env that tosa-validate checks against."""

    needs_symbol_table = True
    specification_version: str = option(
        default="1.0", help="Of TOSA.", name="specification_version", choices=attributes.VERSIONS
    )
    level: str = option(default="8k", help="The bounds on ranks and sizes.", choices=attributes.LEVELS)
    profiles: tuple[str, ...] = option(default=(), help="Of pro_int and pro_fp.")
    extensions: tuple[str, ...] = option(default=(), help="Such as int16, bf16, fft and controlflow.")

    def run(self, root: Operation, context: Context) -> None:
        for noun, names, known in (
            ("profile", self.profiles, attributes.PROFILES),
            ("extension", self.extensions, attributes.EXTENSIONS),
        ):
            for name in names:
                if name not in known:
                    hint = did_you_mean(name, known) or f"there are {', '.join(known)}"
                    raise CompileError("invalid_option", f"TOSA has no {noun} '{name[:80]}'", hint=hint)
        root.set_attr(attributes.KEY, TargetEnv(self.specification_version, self.level, self.profiles, self.extensions))
