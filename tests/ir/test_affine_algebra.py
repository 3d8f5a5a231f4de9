import contextlib
from random import Random

import pytest

from ir.random_affine import random_expr, value_of
from lowerdeck.ir.affine import (
    ALWAYS,
    ANY_INDEX,
    NEVER,
    AffineConstraint,
    AffineMap,
    IntegerSet,
    Interval,
    Simplifier,
    dim_exprs,
    symbol_exprs,
)
from support import fails, run, transform

d0, d1, d2 = dim_exprs(3)
s0, s1 = symbol_exprs(2)

TILE = [Interval(0, 99), Interval(0, 3)]


@pytest.mark.parametrize(
    ("expr", "ranges", "expected"),
    [
        (d0 - d0, (), "0"),
        (s0 + 3 + d1 * 2 + (d0 - d1) * 3, (), "d0 * 3 - d1 + s0 + 3"),
        (d0 * s0 * 2 - s0 * (d0 * 2), (), "0"),
        ((d0 + s0) % s1 - (s0 + d0) % s1, (), "0"),
        ((d0 // 5) * 5 + d0 % 5, (), "d0"),
        (d0 - (d0 // 5) * 5, (), "d0 mod 5"),
        ((d0 // 2) // 3, (), "d0 floordiv 6"),
        ((d0 % 12) % 3, (), "d0 mod 3"),
        ((d0 * 8 + d1 + 5) % 4, (), "(d1 + 1) mod 4"),
        ((d0 % 4) // 4, (), "0"),
        ((d0 * 4 + d1) // 4, TILE, "d0"),
        ((d0 * 4 + d1) % 4, TILE, "d1"),
        ((d0 * 6).ceildiv(4), TILE, "(d0 * 3) ceildiv 2"),
        # These could wrap, or divide by zero.
        ((d0 * 4) // 4, (), "(d0 * 4) floordiv 4"),
        ((d0 * 3) % 3, (), "(d0 * 3) mod 3"),
        ((d0 * s0) // s0, (), "(d0 * s0) floordiv s0"),
        (d0 // (s0 - s0), (), "d0 floordiv (s0 - s0)"),
    ],
)
def test_the_normal_form(expr, ranges, expected):
    assert Simplifier(ranges).expr(expr).text == expected


def test_a_caller_may_rule_out_overflow():
    assert Simplifier(no_overflow=True).expr((d0 * 6 + d1) // 3) is d0 * 2 + d1 // 3


def random_range(random):
    low = random.choice((0, 0, 1, -5, 7, 2**31 - 20))
    return random.choice((ANY_INDEX, Interval(low), *[Interval(low, low + random.randrange(12))] * 3))


def random_point(random, range, width):
    low, high = max(range.low, -(2 ** (width - 1))), min(range.high, 2 ** (width - 1) - 1)
    return random.choice((low, high, random.randint(low, high), min(max(random.randint(-20, 20), low), high)))


@pytest.mark.parametrize("width", [32, 64, None])
def test_simplifying_keeps_the_value_and_bounds_it(width, count=600):
    random = Random(width or 0)
    for _ in range(count):
        exprs = [random_expr(random, 2, 2, random.randint(1, 5)) for _ in range(2)]
        exprs.append(exprs[0] + random.randint(-2, 2))
        ranges = [random_range(random) for _ in range(4)]
        simplifier = Simplifier(ranges[:2], ranges[2:], no_overflow=width is None)
        simple, bounds = simplifier.expr(exprs[0]), simplifier.interval(exprs[0])
        least, most = (simplifier.extreme(exprs, is_max=is_max) for is_max in (False, True))
        whole = IntegerSet(2, 2, tuple(AffineConstraint(expr, random.random() < 0.2) for expr in exprs[:2]))
        reduced = simplifier.set(whole)
        for _ in range(6):
            point = [random_point(random, range, width or 32) for range in ranges]

            def at(expr, point=point):
                return value_of(expr, point[:2], point[2:], width)

            def holds(set):
                return all(at(each.expr) == 0 if each.is_equality else at(each.expr) >= 0 for each in set.constraints)

            values = None
            with contextlib.suppress(ZeroDivisionError):
                values = list(map(at, exprs))
            if values is not None and (width or max(map(abs, values)) < 2**62):
                assert at(simple) == values[0], (exprs[0], simple, point)
                assert values[0] in bounds, (exprs[0], bounds, point)
                assert (min(map(at, least)), max(map(at, most))) == (min(values), max(values)), (exprs, point)
                assert holds(reduced) == holds(whole), (whole, point)


def test_a_min_or_max_drops_what_cannot_decide_it():
    simplifier = Simplifier([Interval(0, 12)])
    assert simplifier.extreme([-d0 + 16, d0 * 0 + 4], is_max=False) == [d0 * 0 + 4]
    assert simplifier.extreme([d0, d0 + 1, d1, d1], is_max=True) == [d0 + 1, d1]
    assert simplifier.extreme([d1, d1 + 1], is_max=True) == [d1, d1 + 1]


def test_a_set_is_decided_by_ranges():
    def decided(expr):
        return Simplifier(TILE).set(IntegerSet(2, 0, (AffineConstraint(expr, False),))).constraints

    assert (decided(-d1 + 3), decided(d1 - 4)) == ((ALWAYS,), (NEVER,))


def test_composing_is_applying_one_map_after_the_other():
    random = Random(1)
    for _ in range(100):
        outer, inner = (
            AffineMap(2, 1, tuple(random_expr(random, 2, 1, 3, divides_by_symbols=False) for _ in range(2)))
            for _ in range(2)
        )
        x, y, a, b = (random.randint(-50, 50) for _ in range(4))
        between = [value_of(expr, [x, y], [b]) for expr in inner.results]
        assert outer.compose(inner).apply([x, y, a, b]) == [value_of(expr, between, [a]) for expr in outer.results]


def test_permutations_and_projections():
    rotation, projection = AffineMap.projection(3, [1, 2, 0]), AffineMap.projection(3, [2, 0])
    assert rotation.is_permutation
    assert rotation.inverse().compose(rotation).is_identity
    assert (projection.is_permutation, projection.is_projected_permutation) == (False, True)
    assert (projection.projected_dims, projection.inverse()) == ((2, 0), None)
    mixed = AffineMap(2, 0, (d0 + d1, d1, d0, d1))
    assert (mixed.result_dims, mixed.projected_dims) == ((None, 1, 0, 1), None)
    assert mixed.inverse() is AffineMap.projection(4, [2, 1])


def test_dropping_unused_inputs():
    assert AffineMap(3, 2, (d2 + s1, d0)).drop_unused_inputs("abcde") == (AffineMap(2, 1, (d1 + s0, d0)), list("ace"))


def applying(expr):
    return f"""func.func @main(%a: index, %b: index) -> index {{
      %r = affine.apply affine_map<(d0, d1) -> ({expr})>(%a, %b)
      return %r : index
    }}"""


def test_a_flat_sum_may_be_any_length():
    ir = applying(" + ".join(["d0 * 3 - d1"] * 2500))
    assert transform(transform(ir, ""), "").count("d0 * 3 - d1") == 2500
    assert run(ir, 5, 2, opt_level=0).results == [13 * 2500]


def test_nesting_is_still_limited():
    assert fails(applying("d0" + " floordiv 2" * 1000)).code == "limit_exceeded"
