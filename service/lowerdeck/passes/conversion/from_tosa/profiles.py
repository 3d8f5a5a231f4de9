"""Which element types the TOSA specification allows for each op, and what a target needs to run them.

A row lists an op's combinations. One is the types of its data operands, its acc_type and its results, joined by
commas, or a single type that all of them have. The types imply what it needs: see `_needs`. After a colon it may name
something else: `any` for either profile, or an extension.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_FLOATS = "f16 f32 bf16"
_FP8 = ("f8E4M3FN", "f8E5M2")
_BLOCK_FORMATS = (*_FP8, "f6E2M3FN", "f6E3M2FN", "f4E2M1FN")
_INTEGERS = "i8 i16 i32 i64"
_MOVED = f"i1:any {_INTEGERS} {_FLOATS} {' '.join(_FP8)}"
_STORED = f"i1:any i8:any i16:any i32:any i4 i48 i64 {_FLOATS} {' '.join(_FP8)}"


def _each(pattern: str, types: str | Sequence[str]) -> str:
    """The pattern, with each of the types in turn for T."""
    return " ".join(pattern.replace("T", type) for type in (types.split() if isinstance(types, str) else types))


_INDEXED = f"i8 i16 i32 {_FLOATS} {' '.join(_FP8)}"
_ROWS = {
    "argmax": f"{_each('T,i32', ('i8', *_FLOATS.split(), *_FP8))} i16,i32:int16 {_each('T,i64', f'i64 {_INDEXED}')}",
    "avg_pool2d": f"i8,i32,i8 i16,i32,i16:int16 f16 f32 {_each('T,f32,T', 'f16 bf16')} {_each('T,f16,T', _FP8)}",
    "conv2d conv3d depthwise_conv2d transpose_conv2d": (
        "i8,i8,i32,i32,i32 i8,i4,i32,i32,i32 i16,i8,i48,i48,i48 f16 f32 "
        f"{_each('T,T,T,f32,T', 'f16 bf16')} {_each('T,T,f16,f16,f16', _FP8)}"
    ),
    "matmul": (
        f"i8,i8,i32 i16,i16,i48 f16 f32 {_each('T,T,f32', 'f16 bf16')} {_each('T,T,f16 T,T,f32:draft', _FP8)} "
        + _each("f8E4M3FN,f8E5M2,T:draft f8E5M2,f8E4M3FN,T:draft", "f16 f32")
    ),
    "matmul_t_block_scaled": _each("T,f8E8M0FNU,T,f8E8M0FNU,f32", _BLOCK_FORMATS),
    "cast_from_block_scaled": _each("T,f8E8M0FNU,f32 T,f8E8M0FNU,bf16", _BLOCK_FORMATS),
    "cast_to_block_scaled": _each("f32,T,f8E8M0FNU bf16,T,f8E8M0FNU", _BLOCK_FORMATS),
    "max_pool2d": f"i8 i16:int16 {_FLOATS} {' '.join(_FP8)}",
    "fft2d rfft2d": "f32:fft",
    "clamp": f"i8 i16:int16 {_FLOATS}",
    "erf sigmoid tanh pow ceil cos exp floor log reciprocal rsqrt sin reduce_product": _FLOATS,
    "add sub": f"i32:any i64 {_FLOATS}",
    "mul": f"i8,i8,i32 i16,i16,i32 i32:any i64 {_FLOATS}",
    "intdiv": "i32:any i64",
    "arithmetic_right_shift bitwise_and bitwise_or bitwise_xor bitwise_not": _INTEGERS,
    "logical_left_shift logical_right_shift": "i8:any i16:any i32:any i64",
    "logical_and logical_or logical_xor logical_not reduce_all reduce_any": "i1:any",
    "maximum minimum abs reduce_sum": f"i32 i64 {_FLOATS}",
    "negate reduce_max reduce_min": f"{_INTEGERS} {_FLOATS}",
    "clz": "i32 i64",
    "table": "i8 i16,i16,i32:int16",
    "select": f"i1:any {_INTEGERS} {_FLOATS}",
    "equal greater greater_equal": _each("T,T,i1", f"i32 i64 {_FLOATS}"),
    "concat": f"{_MOVED} i16:int16",
    "pad reshape reverse slice tile transpose": _MOVED,
    "gather": f"{_each('T,i32,T T,i64,T', _INDEXED)} i64",
    "scatter": f"{_each('T,i32,T,T T,i64,T,T', _INDEXED)} i64",
    "resize": f"i8 i8,i32 i16:int16 i16,i48 {_FLOATS}",
    "cast": " ".join(
        f"{a},{b} {b},{a}"
        for a, others in (
            ("i1", "i8 i16 i32"),
            ("i8", f"i16 i32 {_FLOATS}"),
            ("i16", f"i32 {_FLOATS}"),
            ("i32", f"i64 {_FLOATS}"),
            ("f32", "f16 bf16"),
            *((narrow, _FLOATS) for narrow in _FP8),
        )
        for b in others.split()
    ),
    "rescale": _each("T,i8 T,i16 T,i32", "i8 i16 i32 i48"),
    "const": f"{_STORED} f8E8M0FNU f6E2M3FN f6E3M2FN f4E2M1FN",
    "identity": _STORED,
    "variable variable_read variable_write": _each("T:variable", "i8 f16 f32"),
}

_EXTENSIONS = {"i4": "int4", "i48": "int16", "i64": "int64", "bf16": "bf16", "f8E4M3FN": "fp8e4m3", "f8E5M2": "fp8e5m2"}
_MICROSCALING = {"f8E8M0FNU", "f6E2M3FN", "f6E3M2FN", "f4E2M1FN"}
_DRAFT_EXTENSIONS = frozenset(("int64", "mxfp", "shape"))


class Needs(NamedTuple):
    profiles: tuple[str, ...] = ()  # any one of them
    extensions: frozenset[str] = frozenset()  # all of them
    draft: bool = False  # version 1.1


def _needs(types: Sequence[str], named: str) -> Needs:
    """A type that an extension adds needs that. Otherwise floats need pro_fp, and integers pro_int."""
    extensions = {_EXTENSIONS[type] for type in types if type in _EXTENSIONS}
    if _MICROSCALING.intersection(types):
        extensions = {"mxfp"} | (extensions & {"bf16"})
    extensions |= {named} - {"", "any", "draft"}
    if extensions:
        return Needs((), frozenset(extensions), named == "draft" or bool(extensions & _DRAFT_EXTENSIONS))
    if named == "any":
        return Needs(("pro_int", "pro_fp"))
    return Needs(("pro_fp",) if any(type[0] == "f" for type in types) else ("pro_int",))


def combination(types: Sequence[str]) -> str:
    return types[0] if len(set(types)) == 1 else ",".join(types)


def _read(row: str) -> dict[str, Needs]:
    entries = [(types.split(","), named) for types, _, named in (entry.partition(":") for entry in row.split())]
    return {combination(types): _needs(types, named) for types, named in entries}


COMBINATIONS = {f"tosa.{name}": read for names, row in _ROWS.items() for read in [_read(row)] for name in names.split()}
