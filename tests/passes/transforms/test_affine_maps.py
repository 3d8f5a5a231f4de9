from random import Random

import pytest

from ir.random_affine import random_expr
from lowerdeck.ir.affine import AffineMap
from support import needs, run, transform, upstream


def function(body, result="%r"):
    return f"func.func @main(%a: index, %b: index, %m: memref<?xindex>) -> index {{\n{body}\nreturn {result} : index }}"


def canonical(body, result="%r"):
    return transform(function(body, result), "--canonicalize --mlir-print-local-scope")


def test_one_value_in_two_places_cancels():
    assert "affine" not in canonical("%r = affine.apply affine_map<(d0)[s0] -> (d0 - s0)>(%a)[%a]")


def test_a_chain_is_composed_into_a_subscript_and_a_bound():
    text = canonical(
        """%n = affine.apply affine_map<()[s0] -> (s0 + 2)>()[%b]
        affine.for %i = 0 to %n {
          %j = affine.apply affine_map<(d0) -> (d0 * 2 + 1)>(%i)
          %k = affine.apply affine_map<(d0, d1) -> (d0 - d1)>(%j, %i)
          affine.store %a, %m[%k + 3] : memref<?xindex>
        }""",
        "%a",
    )
    assert "affine.apply" not in text
    assert "(s0 + 2)" in text
    assert " + 4]" in text


def test_loop_ranges_remove_divisions_conditions_and_the_min_of_a_whole_tile():
    text = canonical(
        """affine.for %i = 0 to 16 step 4 {
          affine.for %j = 0 to min affine_map<(d0) -> (16 - d0, 4)>(%i) {
            affine.if affine_set<(d0, d1) : (15 - d0 - d1 >= 0)>(%i, %j) {
              affine.store %a, %m[(%i * 4 + %j) floordiv 4 + %j mod 4] : memref<?xindex>
            }
          }
        }""",
        "%a",
    )
    assert "= 0 to 4 {" in text
    assert not any(word in text for word in ("min", "affine.if", "floordiv", " mod "))


def test_a_zero_divisor_in_code_that_never_runs_is_not_made_literal():
    ir = function(
        """%zero = arith.constant 0 : index
        %r = affine.for %i = 0 to %b iter_args(%x = %a) -> index {
          %q = affine.apply affine_map<(d0)[s0] -> (d0 floordiv s0)>(%i)[%zero]
          affine.yield %q : index
        }"""
    )
    assert run(transform(ir, "canonicalize"), 7, 0, [0]).results == [7]


@pytest.mark.parametrize("step", ["d0 floordiv 2 + d0 mod 3 + d1", "d0 + d1 floordiv {n}", "(d0 * 5 + d1) mod 1001"])
def test_a_long_chain_grows_no_faster_than_its_length(step):
    lines = [
        f"%v{n + 1} = affine.apply affine_map<(d0, d1) -> ({step.format(n=n + 2)})>({f'%v{n}' if n else '%a'}, %b)"
        for n in range(40)
    ]
    ir = function("\n".join(lines), "%v40")
    text = transform(ir, "canonicalize")
    assert len(text) < 2 * len(ir)
    assert text.count("affine.apply") < 20
    assert run(text, 1234, 567, [0], opt_level=0).results == run(ir, 1234, 567, [0], opt_level=0).results


def random_program(random):
    """A loop nest whose every index goes into a checksum."""
    dims, lines = [], ["%sum = memref.alloca() : memref<index>", "affine.store %a, %sum[] : memref<index>"]
    lines += ["%c = arith.constant 3 : index", "%k = arith.constant 31 : index"]

    def applied(results, wrap=lambda expr: expr):
        inputs = [random.choice([*dims, "%a", "%c"]) for _ in range(2)]
        exprs = [
            wrap(random_expr(random, 2, 1, random.randint(1, 3), divides_by_symbols=False)) for _ in range(results)
        ]
        return AffineMap(2, 1, tuple(exprs)), f"({', '.join(inputs)})[{random.choice(['%a', '%b', '%c'])}]"

    depth = random.randint(1, 3)
    for level in range(depth):
        lower = random.choice([random.randint(-4, 4), "{}{}".format(*applied(1, lambda expr: expr % 5))])
        map, inputs = applied(2)
        upper = f"min {map.with_results([map.results[0] % 7 + 3, map.results[1] * 0 + random.randint(4, 9)])}{inputs}"
        lines.append(f"affine.for %i{level} = {lower} to {upper} step {random.randint(1, 3)} {{")
        dims.append(f"%i{level}")
        for n in range(4):
            name, kind = f"%x{level}_{n}", random.choice(["apply", "apply", "min", "max"])
            lines.append("{} = affine.{} {}{}".format(name, kind, *applied(1 if kind == "apply" else 3)))
            dims += [name] * (kind == "apply")
            map, inputs = applied(1)
            relation = random.choice([">=", ">=", "=="])
            lines += [
                f"affine.if affine_set<(d0, d1)[s0] : ({map.results[0]} {relation} 0)>{inputs} {{",
                "%old = affine.load %sum[] : memref<index>",
                "%scaled = arith.muli %old, %k : index",
                f"%new = arith.addi %scaled, {name} : index",
                "affine.store %new, %sum[] : memref<index> }",
            ]
    return function("\n".join([*lines, "}" * depth, "%r = affine.load %sum[] : memref<index>"]))


@pytest.mark.parametrize("seed", range(10))
def test_random_nests_give_the_same_result(seed):
    random = Random(seed)
    ir = random_program(random)
    args = (random.choice([5, -7, 2**62 + 3]), random.randint(-9, 9), [0])
    assert run(transform(ir, "canonicalize"), *args, opt_level=0).results == run(ir, *args, opt_level=0).results


@needs("mlir-opt-22")
def test_upstream_reads_the_result():
    programs = [transform(random_program(Random(seed)), "canonicalize") for seed in range(5)]
    assert upstream("mlir-opt-22", "--split-input-file", text="// -----\n".join(programs)).count("func.func") == 5
