"""What each arith, math and index op means, in Python's own arithmetic and apart from the product's folders.

Integers are held unsigned. A meaning raises `UndefinedError` where the op promises no result.
"""

import math
import operator
from fractions import Fraction

import numpy as np


class UndefinedError(Exception):
    pass


def require(condition):
    if not condition:
        raise UndefinedError


def signed(value, width):
    return value - (1 << width) if value >> (width - 1) else value


def on_signed(function):
    return lambda width, *values: function(width, *(signed(value, width) for value in values))


def plain(function):
    return lambda width, *values: function(*values)


def quotient(rounding):
    def divide(width, lhs, rhs):
        require(rhs and (lhs, rhs) != (-(1 << (width - 1)), -1))
        return rounding(Fraction(lhs, rhs))

    return divide


def remainder(width, lhs, rhs):
    require(rhs)
    return lhs - rhs * math.trunc(Fraction(lhs, rhs))


def shift(function):
    def shifted(width, value, amount):
        require(0 <= amount < width)
        return function(value, amount)

    return shifted


def integer_power(width, base, exponent):
    if exponent >= 0:
        return pow(base, exponent, 1 << width)
    require(base)
    return base ** (exponent % 2) if abs(base) == 1 else 0


def halves(width, lhs, rhs):
    return lhs * rhs, lhs * rhs >> width


# The name in arith, the name in index, and the meaning.
INTEGER_BINARY = [
    ("addi", "add", plain(operator.add)),
    ("subi", "sub", plain(operator.sub)),
    ("muli", "mul", plain(operator.mul)),
    ("divsi", "divs", on_signed(quotient(math.trunc))),
    ("divui", "divu", quotient(math.floor)),
    ("ceildivsi", "ceildivs", on_signed(quotient(math.ceil))),
    ("ceildivui", "ceildivu", quotient(math.ceil)),
    ("floordivsi", "floordivs", on_signed(quotient(math.floor))),
    ("remsi", "rems", on_signed(remainder)),
    ("remui", "remu", remainder),
    ("andi", "and", plain(operator.and_)),
    ("ori", "or", plain(operator.or_)),
    ("xori", "xor", plain(operator.xor)),
    ("shli", "shl", shift(operator.lshift)),
    ("shrsi", "shrs", on_signed(shift(operator.rshift))),
    ("shrui", "shru", shift(operator.rshift)),
    ("maxsi", "maxs", on_signed(plain(max))),
    ("maxui", "maxu", plain(max)),
    ("minsi", "mins", on_signed(plain(min))),
    ("minui", "minu", plain(min)),
]
INTEGER_UNARY = {
    "math.absi": on_signed(plain(abs)),
    "math.ctlz": lambda width, value: f"{value:0{width}b}1".index("1"),
    "math.cttz": lambda width, value: f"1{value:0{width}b}"[::-1].index("1"),
    "math.ctpop": plain(int.bit_count),
}
ORDERS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
RELATIONS = {"eq": operator.eq, "ne": operator.ne, **ORDERS}
INTEGER_PREDICATES = {
    "eq": plain(operator.eq),
    "ne": plain(operator.ne),
    **{f"u{name}": plain(order) for name, order in ORDERS.items()},
    **{f"s{name}": on_signed(plain(order)) for name, order in ORDERS.items()},
}


def unordered(*numbers):
    return any(map(math.isnan, numbers))


def relation(test, with_nan):
    return lambda lhs, rhs: with_nan if unordered(lhs, rhs) else test(lhs, rhs)


FLOAT_PREDICATES = {
    **{f"o{name}": relation(test, with_nan=False) for name, test in RELATIONS.items()},
    **{f"u{name}": relation(test, with_nan=True) for name, test in RELATIONS.items()},
    "ord": lambda lhs, rhs: not unordered(lhs, rhs),
    "uno": unordered,
    "true": lambda lhs, rhs: True,
    "false": lambda lhs, rhs: False,
}


def in_doubles(function):
    def computed(*numbers):
        with np.errstate(all="ignore"):
            return float(function(*map(np.float64, numbers)))

    return computed


def exactly(function):
    """As a fraction, to be rounded once. Doubles decide the infinities, the NaNs and the sign of a zero."""

    def computed(*numbers):
        is_ordinary = all(map(math.isfinite, numbers)) and (function is not operator.truediv or numbers[1])
        return (is_ordinary and function(*map(Fraction, numbers))) or in_doubles(function)(*numbers)

    return computed


def extreme(choose):
    return lambda *pair: math.nan if unordered(*pair) else choose(pair, key=lambda x: (x, math.copysign(1, x)))


def extreme_number(function):
    def chosen(lhs, rhs):
        require(lhs or rhs or math.copysign(1, lhs) == math.copysign(1, rhs))
        return in_doubles(function)(lhs, rhs)

    return chosen


def round_half_away(number):
    fraction, whole = math.modf(number)
    return whole + math.copysign(abs(fraction) >= 0.5, number)


def copy_sign(magnitude, sign):
    require(not math.isnan(sign))
    return math.copysign(magnitude, sign)


def fma(a, b, c):
    if math.isinf(c) and math.isfinite(a) and math.isfinite(b):
        return c
    return exactly(lambda x, y, z: x * y + z)(a, b, c)


def clamp(number, lowest, highest):
    require(not lowest > highest)
    return extreme(max)(extreme(min)(number, highest), lowest)


EXACT_UNARY = {
    "arith.negf": operator.neg,
    "math.absf": abs,
    "math.ceil": in_doubles(np.ceil),
    "math.floor": in_doubles(np.floor),
    "math.trunc": in_doubles(np.trunc),
    "math.roundeven": in_doubles(np.rint),
    "math.round": round_half_away,
}
EXACT_BINARY = {
    "arith.addf": exactly(operator.add),
    "arith.subf": exactly(operator.sub),
    "arith.mulf": exactly(operator.mul),
    "arith.divf": exactly(operator.truediv),
    "arith.remf": in_doubles(np.fmod),
    "arith.maximumf": extreme(max),
    "arith.minimumf": extreme(min),
    "arith.maxnumf": extreme_number(np.fmax),
    "arith.minnumf": extreme_number(np.fmin),
    "math.copysign": copy_sign,
}
_SAME_NAME = ("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")
_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
ROUNDED_UNARY = {
    **{f"math.{name}": in_doubles(getattr(np, name)) for name in _SAME_NAME + _CIRCULAR},
    **{f"math.a{name}": in_doubles(getattr(np, f"arc{name}")) for name in _CIRCULAR},
    "math.rsqrt": in_doubles(lambda number: 1 / np.sqrt(number)),
    "math.erf": math.erf,
    "math.erfc": math.erfc,
}
ROUNDED_BINARY = {"math.powf": in_doubles(np.float_power), "math.atan2": in_doubles(np.arctan2)}
CLASSES = {"math.isnan": math.isnan, "math.isinf": math.isinf, "math.isfinite": math.isfinite}


def float_power(base, exponent):
    result = in_doubles(np.float_power)(abs(base), exponent)
    return math.copysign(result, base) if exponent % 2 else result


def whole_part(number, lowest, limit):
    require(math.isfinite(number) and lowest <= int(number) < limit)
    return int(number)


def power_of_two_in(scale):
    require(2.0**-100 < scale < 2.0**100)
    return 2.0 ** (math.frexp(scale)[1] - 1)


def round_with_mode(number, format, mode):
    """Chooses between the two floats of `format` that lie either side of the number."""
    if not math.isfinite(number) or number == 0:
        return number
    step = Fraction(2) ** (max(math.frexp(number)[1] - 1, 1 - format.bias) - format.fraction_bits)
    steps = abs(Fraction(number)) / step
    if mode == "to_nearest_even":
        magnitude = round(steps) * step
    elif mode == "to_nearest_away":
        magnitude = math.floor(steps + Fraction(1, 2)) * step
    elif mode == ("upward" if number > 0 else "downward"):
        magnitude = math.ceil(steps) * step
    else:
        largest = (2 - Fraction(2) ** -format.fraction_bits) * 2**format.bias
        magnitude = min(math.floor(steps) * step, largest)
    return magnitude * (1 if number > 0 else -1) or math.copysign(0.0, number)
