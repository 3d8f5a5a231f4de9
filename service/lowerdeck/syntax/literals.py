"""Number literals, and the dense and sparse constants made of them."""

from __future__ import annotations

import binascii
import math
from typing import NamedTuple

import numpy as np

from lowerdeck.ir import packing
from lowerdeck.ir.attributes import wrap_integer
from lowerdeck.ir.dense import DenseElementsAttr, DenseType, parts_in, scalar_in
from lowerdeck.ir.diagnostics import LimitExceeded, count
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import I64, ComplexType, FloatType, IntegerType, ScalarType, TensorType, VectorType
from lowerdeck.syntax.bulk_lists import read_list
from lowerdeck.syntax.cursor import MAX_LITERAL_DIGITS, Cursor, is_number
from lowerdeck.syntax.lexer import Bulk


class Elements(NamedTuple):
    """A literal whose type is not known yet. `shape` is None for a splat; `starts` are token positions.

    A complex number has two starts. A hex string gives `data` instead, and a long list is left unread as `bulk`.
    """

    shape: tuple[int, ...] | None
    starts: list[int]
    data: bytes | None = None
    bulk: Bulk | None = None


def skip_number(cursor: Cursor) -> int:
    """Pass over a number or a boolean, and return where it starts."""
    start = cursor.pos
    signed = cursor.accept("-")
    if not is_number(cursor.token) and (signed or cursor.token not in ("true", "false")):
        if cursor.token[:1] == '"':
            raise cursor.error("constants of strings are not supported", code="unsupported")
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
    """Nested lists of elements, one element, a hex string, or nothing."""
    token = cursor.token
    if token == ">":
        return Elements(None, [])
    if token.startswith('"'):
        return Elements(None, [], parse_hex_string(cursor)[1])
    if isinstance(token, Bulk):
        cursor.pos += 1
        return Elements(None, [], bulk=token)
    starts: list[int] = []

    def nested() -> tuple[int, ...]:
        if cursor.accept("("):
            starts.append(skip_number(cursor))
            cursor.expect(",", "between the real and the imaginary part")
            starts.append(skip_number(cursor))
            cursor.expect(")", "to close the complex number")
            return ()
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

    return Elements(nested() or None, starts)


def parse_hex_string(cursor: Cursor, head: int = 0) -> tuple[bytes, bytes]:
    """The first `head` bytes, and the rest."""
    at, token = cursor.pos, cursor.token
    try:
        if isinstance(token, Bulk):
            cursor.pos += 1
            start, decode = token.start + len('"0x'), cursor.source.decode_hex
            return decode(start, start + 2 * head), decode(start + 2 * head, token.end - 1)
        if (text := cursor.string()).startswith("0x"):
            return binascii.a2b_hex(text[2 : 2 + 2 * head]), binascii.a2b_hex(text[2 + 2 * head :])
    except ValueError:
        pass
    raise cursor.error('expected pairs of hex digits after 0x, as in "0x0100"', at)


def static_type(cursor: Cursor, type: Type, at: int) -> tuple[DenseType, tuple[int, ...]]:
    """A type that elements can have, and its shape."""
    if not isinstance(type, VectorType | TensorType) or type.shape is None or None in type.shape:
        raise cursor.error(f"these elements need a vector or tensor type of static shape, not {type}", at)
    if not isinstance(type.element, ScalarType | ComplexType):
        raise cursor.error(f"constants with elements of {type.element} are not supported", at, code="unsupported")
    return type, tuple(size or 0 for size in type.shape)


def dense_attr(cursor: Cursor, elements: Elements, type: Type, at: int) -> DenseElementsAttr:
    type, shape = static_type(cursor, type, at)
    size, scalar, reader = math.prod(shape), scalar_in(type), cursor
    if elements.data is not None:
        return DenseElementsAttr.from_data(type, decode_data(cursor, elements.data, type, at, "the hex data"))
    if (bulk := elements.bulk) is not None:
        if (data := read_list(cursor.source.text[bulk.start : bulk.end], type, shape)) is not None:
            return DenseElementsAttr.from_data(type, data)
        reader = Cursor(cursor.source.inside(bulk), cursor.options)
        elements = parse_elements(reader)
        reader.expect(">")
    if elements.shape is not None and elements.shape != shape:
        raise cursor.error(f"the literal has the shape {list(elements.shape)}, but its type is {type}", at)
    if size and not elements.starts:
        raise cursor.error(f"the literal is empty, but {type} holds {count(size, 'element')}", at)
    if elements.starts and len(elements.starts) != parts_in(type) * math.prod(elements.shape or ()):
        form = "a pair, as in (1.0, 0.0)" if parts_in(type) > 1 else "one number, not a pair"
        raise cursor.error(f"each element of {type} is {form}", at)
    return DenseElementsAttr(type, tuple([read_number(reader, start, scalar) for start in elements.starts]))


def sparse_attr(
    cursor: Cursor, indices: Elements, values: Elements, type: Type, at: int, room: int
) -> DenseElementsAttr:
    """The same constant, dense. It may have up to `room` elements."""
    type, shape = static_type(cursor, type, at)
    if math.prod(shape) > room:
        raise LimitExceeded(f"this sparse constant passes the fixed limit of {room} elements", cursor.loc(at))
    coordinates = [read_number(cursor, start, I64) for start in indices.starts]
    if indices.shape is None:
        coordinates *= len(shape)
    elif indices.shape[1:] != (len(shape),) and (len(shape), len(indices.shape)) != (1, 1):
        raise cursor.error(f"each sparse index needs {count(len(shape), 'coordinate')}", at)
    points = len(coordinates) // max(len(shape), 1)
    given = dense_attr(cursor, values, TensorType((points,), type.element), at).bits
    bits = np.zeros((math.prod(shape), *given.shape[1:]), given.dtype)
    for point in reversed(range(points)):
        flat = 0
        for size, coordinate in zip(shape, coordinates[point * len(shape) : (point + 1) * len(shape)], strict=True):
            if not 0 <= coordinate < size:
                raise cursor.error(f"sparse index {point} is outside {type}", at)
            flat = flat * size + coordinate
        bits[flat] = given[point]
    return DenseElementsAttr.from_data(type, packing.from_bits(bits, scalar_in(type)))


def decode_data(cursor: Cursor, packed: bytes, type: DenseType, at: int, what: str) -> bytes:
    """From MLIR's layout to that of `packing`. Each scalar takes whole bytes; i1 may also be packed eight to a byte."""
    size, scalar = math.prod(size or 0 for size in type.shape or ()), scalar_in(type)
    if scalar.width == 1 and scalar is type.element:
        if packed in (b"\x00", b"\xff"):
            return bytes([packed[0] & 1])
        if len(packed) == -(-size // 8):
            return np.unpackbits(np.frombuffer(packed, np.uint8), count=size, bitorder="little").tobytes()
    step = parts_in(type) * packing.packed_bytes(scalar)
    if len(packed) not in (step, step * size):
        raise cursor.error(f"{what} has {count(len(packed), 'byte')}, but {type} needs {step * size}", at)
    return packing.from_packed(packed, scalar)
