"""Every op at every type that the generator may use it at."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import model
from .scalars import FLOATS, I1, INTEGERS, WIDE_FLOATS, Float, Integer

# Upstream cannot lower these to LLVM, or its result contradicts the op's documentation.
BEYOND_UPSTREAM = {
    *("math.ipowi", "math.fpowi", "math.clampf", "math.expm1", "math.log1p", "math.isinf", "math.isnormal"),
    *("arith.scaling_extf", "arith.scaling_truncf", "index.ceildivs"),
}
ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")


@dataclass(frozen=True)
class Operation:
    """`syntax` has {0} for the first operand, {t0} for its type and {r0} for the type of the first result."""

    name: str
    syntax: str
    operands: tuple
    results: tuple
    meaning: Callable
    is_exact: bool = True

    @property
    def takes_vectors(self):
        return not self.name.startswith("index.")

    def suits_upstream(self, lanes):
        """Whether upstream lowers it rightly for these operands, given lane by lane."""
        if not self.operands:
            return True
        first, result = self.operands[0], self.results[0]
        if self.name in ("arith.remsi", "index.rems"):  # the lowest number modulo -1 traps
            return (1 << (first.width - 1), (1 << first.width) - 1) not in lanes
        if self.name == "arith.floordivsi":  # its -1 has only 64 bits
            return first.width <= 64
        if self.name == "arith.addui_extended":
            return first.name != "index"
        if result.name == "bf16" and (self.name.endswith("itofp") or first.width > 32):  # rounded twice
            return False
        if result in WIDE_FLOATS and first.name == "bf16":
            return False
        if first in WIDE_FLOATS:  # it aborts on some ops, and keeps only a double's digits of a vector constant
            return False
        return self.name not in BEYOND_UPSTREAM and not any(mode in self.syntax for mode in ROUNDING_MODES)


def uniform(name, type, arity, meaning, flags="", **options):
    syntax = f"{', '.join(f'{{{i}}}' for i in range(arity))} {flags} : {{t0}}"
    return Operation(name, syntax, (type,) * arity, (type,), meaning, **options)


def cast(name, source, target, meaning, flags=""):
    return Operation(name, f"{{0}} {flags} : {{t0}} to {{r0}}", (source,), (target,), meaning)


def without_overflow(meaning, width, lhs, rhs):
    model.require(0 <= meaning(width, lhs, rhs) < 1 << width)
    model.require(-(1 << (width - 1)) <= model.on_signed(meaning)(width, lhs, rhs) < 1 << (width - 1))
    return meaning(width, lhs, rhs)


def exact_only(name, meaning, width, lhs, rhs):
    result = meaning(width, lhs, rhs)
    model.require((result << rhs if name.startswith("shr") else result * rhs) % (1 << width) == lhs)
    return result


def integer_operations(type):
    width, pair = type.width, (type, type)
    for name, _, meaning in model.INTEGER_BINARY:
        yield uniform(f"arith.{name}", type, 2, partial(meaning, width))
        if name in ("addi", "subi", "muli", "shli") and width == 32:
            yield uniform(f"arith.{name}", type, 2, partial(without_overflow, meaning, width), "overflow<nsw, nuw>")
        if name in ("divsi", "divui", "shrsi", "shrui") and width == 32:
            yield uniform(f"arith.{name}", type, 2, partial(exact_only, name, meaning, width), "exact")
    for name, meaning in model.INTEGER_UNARY.items():
        yield uniform(name, type, 1, partial(meaning, width))
    for name, meaning in model.INTEGER_PREDICATES.items():
        yield Operation("arith.cmpi", name + ", {0}, {1} : {t0}", pair, (I1,), partial(meaning, width))
    yield uniform("math.ipowi", type, 2, partial(model.on_signed(model.integer_power), width))
    for name, meaning in (("mului", model.halves), ("mulsi", model.on_signed(model.halves))):
        yield Operation(f"arith.{name}_extended", "{0}, {1} : {t0}", pair, pair, partial(meaning, width))
    syntax = "{0}, {1} : {t0}, {r1}"
    yield Operation("arith.addui_extended", syntax, pair, (type, I1), lambda a, b: (a + b, (a + b) >> width))


def index_operations(index):
    width, pair = index.width, (index, index)
    for _, name, meaning in model.INTEGER_BINARY:
        yield Operation(f"index.{name}", "{0}, {1}", pair, (index,), partial(meaning, width))
    for name, meaning in model.INTEGER_PREDICATES.items():
        yield Operation("index.cmp", name + "({0}, {1})", pair, (I1,), partial(meaning, width))
    yield Operation("index.sizeof", "", (), (index,), lambda: width)
    yield Operation("index.constant", "-4294967299", (), (index,), lambda: -4294967299)
    yield Operation("index.bool.constant", "true", (), (I1,), lambda: 1)
    for type in INTEGERS:
        for source, target in ((type, index), (index, type)):
            for name in ("arith.index_cast", "index.casts"):
                yield cast(name, source, target, partial(model.signed, width=source.width))
            for name in ("arith.index_castui", "index.castu"):
                yield cast(name, source, target, int)


def float_operations(type):
    for arity, table in ((1, model.EXACT_UNARY), (2, model.EXACT_BINARY)):
        yield from (uniform(name, type, arity, meaning) for name, meaning in table.items())
    for arity, table in ((1, model.ROUNDED_UNARY), (2, model.ROUNDED_BINARY)):
        yield from (uniform(name, type, arity, meaning, is_exact=False) for name, meaning in table.items())
    for name, meaning in model.FLOAT_PREDICATES.items():
        yield Operation("arith.cmpf", name + ", {0}, {1} : {t0}", (type, type), (I1,), meaning)
    smallest = 2.0 ** (1 - type.format.bias)
    for name, meaning in {**model.CLASSES, "math.isnormal": lambda x: x != 0 and smallest <= abs(x) < math.inf}.items():
        yield Operation(name, "{0} : {t0}", (type,), (I1,), meaning)
    yield uniform("math.fma", type, 3, model.fma, is_exact=type.width > 16)
    yield Operation("math.clampf", "{0} to [{1}, {2}] : {t0}", (type,) * 3, (type,), model.clamp)
    sine, cosine = model.ROUNDED_UNARY["math.sin"], model.ROUNDED_UNARY["math.cos"]
    yield Operation("math.sincos", "{0} : {t0}", (type,), (type, type), lambda x: (sine(x), cosine(x)), is_exact=False)


def mixed_operations(real, integer):
    width = integer.width
    half = 1 << (width - 1)
    yield cast("arith.sitofp", integer, real, partial(model.signed, width=width))
    yield cast("arith.uitofp", integer, real, int)
    yield cast("arith.fptosi", real, integer, partial(model.whole_part, lowest=-half, limit=half))
    yield cast("arith.fptoui", real, integer, partial(model.whole_part, lowest=0, limit=2 * half))

    def power(base, exponent):
        return model.float_power(base, model.signed(exponent, width))

    yield Operation("math.fpowi", "{0}, {1} : {t0}, {t1}", (real, integer), (real,), power, is_exact=False)


def float_casts(narrow, wide):
    yield cast("arith.extf", narrow, wide, float)
    if wide not in WIDE_FLOATS or narrow.name != "bf16":  # that needs a helper which only a new libgcc has
        yield cast("arith.truncf", wide, narrow, float)
    if wide in WIDE_FLOATS:
        return
    for mode in ROUNDING_MODES:
        yield cast("arith.truncf", wide, narrow, partial(model.round_with_mode, format=narrow.format, mode=mode), mode)
    syntax = "{0}, {1} : {t0}, {t1} to {r0}"
    multiply, divide = model.EXACT_BINARY["arith.mulf"], model.EXACT_BINARY["arith.divf"]
    for name, source, target, apply in (("extf", narrow, wide, multiply), ("truncf", wide, narrow, divide)):
        meaning = partial(scaled, apply)
        yield Operation(f"arith.scaling_{name}", syntax, (source, Float("f32")), (target,), meaning, is_exact=False)


def scaled(apply, number, scale):
    return apply(number, model.power_of_two_in(scale))


def bitcasts(real):
    integer = Integer(f"i{real.width}", real.width)

    def bits_of(number):
        model.require(not math.isnan(number))
        return real.to_bits(number)

    yield cast("arith.bitcast", real, integer, bits_of)
    yield cast("arith.bitcast", integer, real, real.from_bits)


def index_only_operations(index_width):
    index = Integer("index", index_width)
    return [*integer_operations(index), *index_operations(index)]


def all_operations():
    found = index_only_operations(64)
    for type in INTEGERS:
        found += integer_operations(type)
    for narrow, wide in itertools.combinations(INTEGERS, 2):
        found.append(cast("arith.extsi", narrow, wide, partial(model.signed, width=narrow.width)))
        found += [cast("arith.extui", narrow, wide, int), cast("arith.trunci", wide, narrow, int)]
    for real in WIDE_FLOATS:
        found += [operation for operation in float_operations(real) if operation.is_exact]
    for real in FLOATS:
        found += [*float_operations(real), *bitcasts(real)]
        for integer in INTEGERS:
            found += mixed_operations(real, integer)
        for wide in FLOATS + WIDE_FLOATS:
            found += float_casts(real, wide) if wide.width > real.width else ()
    for type in INTEGERS + FLOATS:
        syntax = "{0}, {1}, {2} : {t0}, {t1}"
        found.append(Operation("arith.select", syntax, (I1, type, type), (type,), lambda c, a, b: a if c else b))
    return found
