"""Number literals, and the dense, sparse and resource constants made of them."""

from __future__ import annotations

import math
from typing import NamedTuple

from lowerdeck.ir.attributes import wrap_integer
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import LimitExceeded, count
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import I1, I64, FloatType, IntegerType, ScalarType, TensorType, VectorType
from lowerdeck.syntax.cursor import MAX_LITERAL_DIGITS, Cursor, is_number


class Elements(NamedTuple):
    """A literal whose type is not known yet. `shape` is None for a splat; `starts` are token positions."""

    shape: tuple[int, ...] | None
    starts: list[int]
    data: bytes | None = None


def skip_number(cursor: Cursor) -> int:
    """Pass over a number or a boolean, and return where it starts."""
    start = cursor.pos
    signed = cursor.accept("-")
    if not is_number(cursor.token) and (signed or cursor.token not in ("true", "false")):
        if cursor.token[:1] in ("(", '"'):
            raise cursor.error("constants of complex numbers or strings are not supported", code="unsupported")
        raise cursor.expected("a number", follows=False)
    cursor.pos += 1
    return start


def read_number(cursor: Cursor, start: int, type: Type) -> int:
    """The literal at `start` as a value of `type`: a wrapped integer, or a float's bits."""
    negative = cursor.tokens[start] == "-"
    token = cursor.tokens[start + negative]
    if not isinstance(type, ScalarType):
        raise cursor.error(f"a number cannot have the type {type}", start)
    if len(token) > MAX_LITERAL_DIGITS:
        raise LimitExceeded(f"a number passes the limit of {MAX_LITERAL_DIGITS} digits", cursor.loc(start))
    if token in ("true", "false"):
        if not (isinstance(type, IntegerType) and type.width == 1):
            raise cursor.error(f"'{token}' is an i1, not {type}", start)
        return wrap_integer(int(token == "true"), type)
    if isinstance(type, FloatType):
        if "." in token:
            return type.format.encode(-float(token) if negative else float(token))
        if not token.startswith("0x"):
            raise cursor.error(f"{token[:40]} is an integer, not {type}", start, hint=f"write {token[:40]}.0")
        if negative or int(token, 16) >> type.width:
            raise cursor.error(f"a hex float gives the {type.width} bits of an {type}, with no sign", start)
        return int(token, 16)
    if "." in token:
        raise cursor.error(f"{token[:40]} is a float, not {type}", start)
    value = int(token, 16) if token.startswith("0x") else int(token)
    value = -value if negative else value
    wrapped = wrap_integer(value, type)
    may_be_unsigned = isinstance(type, IntegerType) and type.signedness == "signless"
    if wrapped != value and not (may_be_unsigned and value > 0 and value.bit_length() == type.width):
        raise cursor.error(f"{'-' * negative}{token[:40]} does not fit in {type}", start)
    return wrapped


def parse_elements(cursor: Cursor) -> Elements:
    """Nested lists of numbers, one number, a hex string, or nothing."""
    if cursor.token == ">":
        return Elements(None, [])
    if cursor.token.startswith('"'):
        return Elements(None, [], parse_hex_string(cursor))
    if cursor.token != "[":
        return Elements(None, [skip_number(cursor)])
    starts: list[int] = []

    def nested() -> tuple[int, ...]:
        if cursor.token != "[":
            starts.append(skip_number(cursor))
            return ()
        at = cursor.pos
        cursor.enter()
        shapes = cursor.delimited("[", nested)
        cursor.leave()
        if shapes and shapes.count(shapes[0]) != len(shapes):
            raise cursor.error("the rows of this list differ in shape", at)
        return (len(shapes), *(shapes[0] if shapes else ()))

    return Elements(nested(), starts)


def parse_hex_string(cursor: Cursor) -> bytes:
    text = cursor.string()
    try:
        if text.startswith("0x"):
            return bytes.fromhex(text[2:])
    except ValueError:
        pass
    raise cursor.error('expected pairs of hex digits after 0x, as in "0x0100"', cursor.pos - 1)


def _static_type(cursor: Cursor, type: Type, at: int) -> tuple[VectorType | TensorType, tuple[int, ...], ScalarType]:
    if not isinstance(type, VectorType | TensorType) or type.shape is None or None in type.shape:
        raise cursor.error(f"these elements need a vector or tensor type of static shape, not {type}", at)
    if not isinstance(type.element, ScalarType):
        raise cursor.error(f"constants with elements of {type.element} are not supported", at, code="unsupported")
    return type, tuple(size or 0 for size in type.shape), type.element


def dense_attr(cursor: Cursor, elements: Elements, type: Type, at: int) -> DenseElementsAttr:
    type, shape, element = _static_type(cursor, type, at)
    size = math.prod(shape)
    if elements.data is not None:
        return DenseElementsAttr(type, _decode(cursor, elements.data, element, size, at))
    if elements.shape is not None and elements.shape != shape:
        raise cursor.error(f"the literal has the shape {list(elements.shape)}, but its type is {type}", at)
    if size and not elements.starts:
        raise cursor.error(f"the literal is empty, but {type} holds {count(size, 'element')}", at)
    return DenseElementsAttr(type, tuple([read_number(cursor, start, element) for start in elements.starts]))


def sparse_attr(
    cursor: Cursor, indices: Elements, values: Elements, type: Type, at: int, room: int
) -> DenseElementsAttr:
    """The same constant, dense. It may have up to `room` elements."""
    type, shape, element = _static_type(cursor, type, at)
    if math.prod(shape) > room:
        raise LimitExceeded(f"written out, this sparse constant passes the limit of {room} elements", cursor.loc(at))
    coordinates = [read_number(cursor, start, I64) for start in indices.starts]
    if indices.shape is None:
        coordinates *= len(shape)
    elif indices.shape[1:] != (len(shape),) and (len(shape), len(indices.shape)) != (1, 1):
        raise cursor.error(f"each sparse index needs {count(len(shape), 'coordinate')}", at)
    points = len(coordinates) // max(len(shape), 1)
    given = dense_attr(cursor, values, TensorType((points,), element), at)
    raws = [0] * math.prod(shape)
    for point in reversed(range(points)):
        flat = 0
        for size, coordinate in zip(shape, coordinates[point * len(shape) : (point + 1) * len(shape)], strict=True):
            if not 0 <= coordinate < size:
                raise cursor.error(f"sparse index {point} is outside {type}", at)
            flat = flat * size + coordinate
        raws[flat] = given.at(point).raw
    return DenseElementsAttr(type, tuple(raws))


def _decode(cursor: Cursor, data: bytes, element: ScalarType, size: int, at: int) -> tuple[int, ...]:
    """Little-endian elements, each in whole bytes; i1 may also be packed eight to a byte."""
    step = max(-(-element.width // 8), 1)
    if element is I1 and data in (b"\x00", b"\xff"):
        return (-bool(data[0]),)
    if element is I1 and len(data) == -(-size // 8):
        return tuple(-(data[i // 8] >> i % 8 & 1) for i in range(size))
    if len(data) not in (step, step * size):
        raise cursor.error(f"the hex data has {count(len(data), 'byte')}, but its type needs {step * size}", at)
    raws = [int.from_bytes(data[i : i + step], "little") for i in range(0, len(data), step)]
    if isinstance(element, FloatType):
        return tuple([raw & ((1 << element.width) - 1) for raw in raws])
    return tuple([wrap_integer(raw, element) for raw in raws])
