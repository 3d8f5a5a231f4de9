import random
import re
from fractions import Fraction

import pytest

from lowerdeck.ir.floats import FORMATS
from support import fails, run, transform, wrapped

LANES = 6
PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")


def operands(width, count):
    """Pairs with every kind of carry, equal halves, and ties in the last place of a float."""
    rng, half = random.Random(width), width // 2
    edges = [0, 1, -1, 1 << half, (1 << half) - 1, 1 << half - 1, 1 << width - 1, (1 << width - 1) - 1]
    ties = [(1 << width - 2) + (1 << max(width - 2 - digits, 0)) + last for digits in (11, 24, 53) for last in (0, 1)]
    numbers = [*edges, *ties, *(rng.getrandbits(rng.randint(1, width)) * rng.choice((1, -1)) for _ in range(count))]
    numbers = [wrapped(each, width) for each in numbers[:count]]
    return numbers, [rng.choice((each, *numbers[:8], rng.choice(numbers))) for each in numbers]


def cases(width):
    """Each is the lines that compute %r from %a and %b, and what that should be."""
    mask = (1 << width) - 1
    binary = {
        "addi": int.__add__,
        "subi": int.__sub__,
        "muli": int.__mul__,
        "maxsi": max,
        "minsi": min,
        "andi": int.__and__,
        "ori": int.__or__,
        "xori": int.__xor__,
        "maxui": lambda a, b: max(a & mask, b & mask),
        "minui": lambda a, b: min(a & mask, b & mask),
    }
    for name, due in binary.items():
        yield f"%r = arith.{name} %a, %b : T(W)", due
    for name, due in {"shli": int.__lshift__, "shrsi": int.__rshift__, "shrui": lambda a, n: (a & mask) >> n}.items():
        lines = (
            f"%k = arith.constant C({width - 1}) : T(W)\n%n = arith.andi %b, %k : T(W)\n%r = arith.{name} %a, %n : T(W)"
        )
        yield lines, lambda a, b, due=due: due(a, b % width)
    for predicate in PREDICATES:
        order = {"eq": "__eq__", "ne": "__ne__"}.get(predicate, f"__{predicate[1:]}__")
        view = (lambda x: x & mask) if predicate[0] == "u" else int
        lines = f"%p = arith.cmpi {predicate}, %a, %b : T(W)\n%r = arith.extui %p : T(i1) to T(W)"
        yield lines, lambda a, b, order=order, view=view: int(getattr(view(a), order)(view(b)))
    yield (
        "%p = arith.trunci %b : T(W) to T(i1)\n%r = arith.select %p, %a, %b : T(i1), T(W)",
        lambda a, b: a if b & 1 else b,
    )
    yield "%n = arith.trunci %a : T(W) to T(i5)\n%r = arith.extsi %n : T(i5) to T(W)", lambda a, _: wrapped(a, 5)
    for cast in ("index_cast", "index_castui"):
        yield f"%i = arith.{cast} %a : T(W) to T(index)\n%r = arith.{cast} %i : T(index) to T(W)", lambda a, _: a
    for name in ("f16", "f32", "f64"):
        for sign in "su":
            # A quarter of the range at most, so that the float fits the integer again.
            skipped = max(2, width - 15) if name == "f16" else 2
            lines = f"""%k = arith.constant C({skipped}) : T(W)
                %n = arith.shr{sign}i %a, %k : T(W)
                %f = arith.{sign}itofp %n : T(W) to T({name})
                %r = arith.fpto{sign}i %f : T({name}) to T(W)"""

            def rounded(a, _, format=FORMATS[name], sign=sign, skipped=skipped):
                return int(format.decode(format.encode(Fraction((a if sign == "s" else a & mask) >> skipped))))

            yield lines, rounded


@pytest.mark.parametrize(("width", "shape"), [(16, ""), (64, ""), (32, "2x3x")])
def test_each_op_against_python(width, shape):
    def spelled(text):
        text = re.sub(r"T\((\w+)\)", rf"vector<{shape}\1>" if shape else r"\1", text).replace("W", f"i{width}")
        return re.sub(r"C\((\d+)\)", r"dense<\1>" if shape else r"\1", text)

    all_cases, (xs, ys) = list(cases(width)), operands(width, 40 * LANES)
    step, flat = (LANES, f"vector<{LANES}xW>") if shape else (1, "")

    def load(name):
        if not shape:
            return f"%{name} = memref.load %{name}s[%i] : memref<?xW>"
        return f"""%{name}0 = vector.load %{name}s[%i] : memref<?xW>, {flat}
            %{name} = vector.shape_cast %{name}0 : {flat} to T(W)"""

    def call(n):
        stored = (
            f"%s{n} = vector.shape_cast %r{n} : T(W) to {flat}\nvector.store %s{n}" if shape else f"memref.store %r{n}"
        )
        return f"""%r{n} = func.call @emulate_{n}(%a, %b) : (T(W), T(W)) -> T(W)
            %row{n} = arith.constant {n} : index
            {stored}, %out[%row{n}, %i] : memref<?x?xW>{f", {flat}" * bool(shape)}"""

    functions = "\n".join(
        f"func.func @emulate_{n}(%a: T(W), %b: T(W)) -> T(W) {{\n{lines}\nreturn %r : T(W)\n}}"
        for n, (lines, _) in enumerate(all_cases)
    )
    calls = "\n".join(map(call, range(len(all_cases))))
    ir = f"""{functions}
    func.func @main(%out: memref<?x?xW>, %as: memref<?xW>, %bs: memref<?xW>) {{
      affine.for %i = 0 to {len(xs)} step {step} {{
        {load("a")}
        {load("b")}
        {calls}
      }}
      return
    }}"""
    name = "test-arith-emulate-wide-int" if width == 16 else "arith-emulate-wide-int"
    pipeline = f"{name}{{widest-int-supported={width // 2}}}"
    assert not re.search(rf"arith\..*i{width}", transform(spelled(ir), pipeline))
    out = run(spelled(ir), [[0] * len(xs)] * len(all_cases), xs, ys, pipeline=f"{pipeline},auto", opt_level=0).args[0]
    for (lines, due), got in zip(all_cases, out, strict=True):
        assert got == [wrapped(due(a, b), width) for a, b in zip(xs, ys, strict=True)], lines


SUM = """
func.func @sum(%a: i64, %i: index) -> i64 {
  %m = memref.alloca() : memref<4xi64>
  %k = arith.constant 4294967298 : i64
  memref.store %k, %m[%i] : memref<4xi64>
  %b = memref.load %m[%i] : memref<4xi64>
  %r = arith.addi %a, %b : i64
  return %r : i64
}
func.func @main(%i: index) {
  %a = arith.constant 4294967295 : i64
  %r = func.call @sum(%a, %i) : (i64, index) -> i64
  vector.print %r : i64
  return
}"""


def test_signatures_and_buffers_hold_pairs_with_the_low_half_first():
    assert "memref<4xi64>" in transform(SUM, "arith-emulate-wide-int")
    text = transform(SUM, "memref-emulate-wide-int")
    for part in ("(%arg0: vector<2xi32>, %arg1: index) -> vector<2xi32>", "memref<4xvector<2xi32>>", "dense<[2, 1]>"):
        assert part in text
    assert run(SUM, 3, pipeline="memref-emulate-wide-int,auto").stdout == f"{2**33 + 1}\n"


def test_branches_and_loops():
    ir = """
    func.func @main() {
      %k = arith.constant 4294967296 : i64
      %end = arith.addi %k, %k : i64
      %sum = scf.for %i = %k to %end step %k iter_args(%s = %k) -> i64 : i64 {
        %next = arith.addi %s, %i : i64
        scf.yield %next : i64
      }
      cf.switch %sum : i64, [default: ^print(%k : i64), 8589934592: ^print(%sum : i64)]
    ^print(%n: i64):
      vector.print %n : i64
      return
    }"""
    assert run(ir, pipeline="arith-emulate-wide-int,auto").stdout == f"{2**33}\n"


def test_the_test_pass_takes_only_functions_with_the_prefix():
    assert transform(SUM, "test-arith-emulate-wide-int") == transform(SUM, "")
    text = transform(SUM, "test-arith-emulate-wide-int{function-prefix=su}")
    assert "@sum(%arg0: i64" in text
    assert "vector<2xi32>" in text.partition("@main")[0]
    assert "vector<2xi32>" not in text.partition("@main")[2]


@pytest.mark.parametrize(
    ("ir", "options", "code"),
    [
        (SUM, "widest-int-supported=12", "invalid_option"),
        (SUM, "widest-int-supported=16", "unsupported_type"),
        (SUM.replace("addi", "divsi"), "", "unsupported_type"),
        (
            SUM.replace("memref.alloca()", "memref.get_global @g") + 'memref.global "private" @g : memref<4xi64>',
            "",
            "unsupported_type",
        ),
    ],
)
def test_refusals(ir, options, code):
    assert fails(ir, f"memref-emulate-wide-int{{{options}}}").code == code
