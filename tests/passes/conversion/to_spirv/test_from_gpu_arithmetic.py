"""Arithmetic on edge values gives the same by way of SPIR-V as by way of NVVM."""

import itertools

import numpy as np
import pytest

from passes.conversion.to_spirv.both_ways import both_ways

SIGNED = ("divsi", "ceildivsi", "floordivsi")
UNSIGNED = ("divui", "ceildivui", "remui", "remsi")
TOTAL = ("addi", "subi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui")
FLOAT_PREDICATES = ("false", "true", "ord", "uno", *(o + r for o in "ou" for r in ("eq", "ne", "lt", "le", "gt", "ge")))


def table(type, values, prelude, rows, targets):
    """Each row computes %r from %x and %y; `_` in a name becomes the row's number. Gives (row, expected, actual)."""
    xs, ys = map(list, zip(*itertools.product(values, repeat=2), strict=True))
    given, results = f"memref<{len(xs)}x{type}>", f"memref<{len(rows)}x{len(xs)}x{type}>"
    body = f"%x = memref.load %xs[%i] : {given}\n%y = memref.load %ys[%i] : {given}\n{prelude}\n"
    for number, row in enumerate(rows):
        text = f"{row}\n%n = arith.constant {number} : index\nmemref.store %r, %out[%n, %i] : {results}\n"
        for name in ("%r", "%t", "%u", "%n"):
            text = text.replace(name, f"{name}{number}")
        body += text
    arguments = [xs, ys, [[values[0]] * len(xs)] * len(rows)]
    parameters = {"xs": given, "ys": given, "out": results}
    for target, expected, actual in both_ways(parameters, body, arguments, targets, blocks=len(xs)):
        for row, due, got in zip(rows, expected[2], actual[2], strict=True):
            yield from ((f"{target}: {row} of {x}, {y}", a, b) for x, y, a, b in zip(xs, ys, due, got, strict=True))


@pytest.mark.parametrize(
    ("width", "targets"),
    [(1, ["bare"]), (8, ["bare"]), (32, ["bare"]), (64, ["kernel"])],
)
def test_integers(width, targets):
    type, low = f"i{width}", -(1 << (width - 1))
    values = [False, True] if width == 1 else [0, 1, -1, 2, -3, 7, -7, low, low + 1, ~low]
    # %d is never zero, %e never overflows a signed division of %z, and %s is a shift within the width.
    prelude = f"""
      %zero = arith.constant 0 : {type}  %one = arith.constant 1 : {type}  %all = arith.constant -1 : {type}
      %low = arith.constant {low} : {type}  %last = arith.constant {width - 1} : {type}
      %is0 = arith.cmpi eq, %y, %zero : {type}  %d = arith.select %is0, %one, %y : {type}
      %isLow = arith.cmpi eq, %x, %low : {type}  %isAll = arith.cmpi eq, %d, %all : {type}
      %over = arith.andi %isLow, %isAll : i1  %z = arith.select %over, %zero, %x : {type}
      %s = arith.andi %y, %last : {type}"""
    rows = [f"%r = arith.{name} %x, %y : {type}" for name in TOTAL]
    rows += [f"%r = arith.{name} %z, %d : {type}" for name in SIGNED]
    rows += [f"%r = arith.{name} %x, %d : {type}" for name in UNSIGNED]
    rows += [f"%r = arith.{name} %x, %s : {type}" for name in ("shli", "shrsi", "shrui")]
    rows += [f"%r = math.{name} %x : {type}" for name in ("absi", "ctlz", "cttz", "ctpop")]
    rows += [f"%t, %r = arith.mul{sign}i_extended %x, %y : {type}" for sign in "su"]
    rows += [f"%r = math.ipowi %d, %x : {type}"]
    flags = [f"%t = arith.cmpi {p}, %x, %y : {type}" for p in ("eq", "ne", "slt", "sge", "ult", "ule", "ugt")]
    flags += [f"%u, %t = arith.addui_extended %x, %y : {type}, i1"]
    rows += [f"{flag}\n%r = arith.select %t, %one, %zero : {type}" for flag in flags]
    if width == 32:  # a width that no target has
        narrow = "%t = arith.trunci %x : i32 to i5\n%t_ = arith.trunci %y : i32 to i5\n"
        for operation in ("%u = arith.muli", "%u = arith.maxui", "%u_, %u = arith.mului_extended"):
            rows += [f"{narrow}{operation} %t, %t_ : i5\n%r = arith.extsi %u : i5 to i32"]
    if width == 8:
        rows += [f"%t = arith.{s}itofp %x : {type} to f32\n%r = arith.fpto{s}i %t : f32 to {type}" for s in "su"]
        rows += [
            f"%t = arith.ext{s}i %x : {type} to i32\n%u = math.ctpop %t : i32\n%r = arith.trunci %u : i32 to {type}"
            for s in "su"
        ]
    for case, expected, actual in table(type, values, prelude, rows, targets):
        assert actual == expected, case


@pytest.mark.parametrize(("type", "target"), [("f16", "wide"), ("f32", "bare"), ("f64", "kernel")])
def test_exact_floats(type, target):
    values = [0.0, -0.0, 0.5, -2.5, 3.0, 0.499, 1e-7, 60000.0, "inf", "-inf", "nan"]
    binary = ("addf", "subf", "mulf", "divf", "remf", "maximumf", "minimumf")
    rows = [f"%r = arith.{name} %x, %y : {type}" for name in binary]
    # These two may give either zero, so the sign is taken off.
    rows += [f"%t = arith.{end}numf %x, %y : {type}\n%r = arith.addf %t, %zero : {type}" for end in ("max", "min")]
    unary = ("absf", "ceil", "floor", "trunc", "round", "roundeven", "sqrt")
    rows += [f"%r = math.{name} %x : {type}" for name in unary]
    rows += [f"%r = math.copysign %x, %y : {type}", f"%r = math.fma %x, %y, %x : {type}"]
    flags = [f"%t = arith.cmpf {predicate}, %x, %y : {type}" for predicate in FLOAT_PREDICATES]
    flags += [f"%t = math.is{kind} %x : {type}" for kind in ("nan", "inf", "finite", "normal")]
    rows += [f"{flag}\n%r = arith.uitofp %t : i1 to {type}" for flag in flags]
    if type == "f64":
        rows += ["%t = arith.truncf %x upward : f64 to f32\n%r = arith.extf %t : f32 to f64"]
    for case, expected, actual in table(type, values, f"%zero = arith.constant 0.0 : {type}", rows, [target]):
        assert repr(actual) == repr(expected), case


@pytest.mark.parametrize("target", ["bare", "kernel"])
def test_math_functions(target):
    values = [0.0, -0.0, 1.0, -1.0, 1e-9, -0.3, -8.0, 3.3, 1000.0, "inf", "-inf", "nan"]
    unary = "exp exp2 expm1 log log2 log10 log1p rsqrt cbrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
    rows = [f"%r = math.{name} %x : f32" for name in (*unary.split(), "erf", "erfc")]
    rows += [f"%r = math.{name} %x, %y : f32" for name in ("powf", "atan2")]
    rows += [f"%t = arith.constant {n} : i32\n%r = math.fpowi %x, %t : f32, i32" for n in (0, 3, -2, 2**31 - 1)]
    for case, expected, actual in table("f32", values, "", rows, [target]):
        expected, actual = float(expected), float(actual)
        assert actual == pytest.approx(expected, rel=5e-7, abs=0, nan_ok=True), case
        assert np.isnan(expected) or np.signbit(actual) == np.signbit(expected), case
