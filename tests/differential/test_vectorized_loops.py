"""Random affine nests leave the same in memory once they are vectorized."""

import random

import pytest

from support import lower, run, seeds

SIDE = 12
BUFFER = f"memref<{SIDE}x{SIDE}xi32>"
GRID = [[(7 * row + 3 * column) % 11 + 1 for column in range(SIDE)] for row in range(SIDE)]


def _nest(rng, target, is_flat):
    """Divisors are never 0 in the lanes that the program has, and the padding of the others is."""

    def subscripts():
        forms = ["%i, %j", "%i, %j", "%j, %i", "%i + 1, %j + 1", "%i, 3", "2, %j", "1, 1", "%i, %j mod 4", "%i, %i"]
        return rng.choice(forms + is_flat * ["%i, 11 - %j", "%i, (%j - 5) mod 3", "%i, %j floordiv 2 + %j ceildiv 4"])

    def bounds():
        step = rng.choice([1, 1, 2, 3]) if is_flat else 1
        return f"{rng.choice(['0', '0', '1', '%low'])} to {rng.choice(['8', '11', '%n', '%n', '%none'])} step {step}"

    source = rng.choice(["%in", "%in", "%in", target])
    stored = rng.choice(["%i, %j", "%i, %j", "%j, %i", "%i, %j + 1", "%i, 0"] + is_flat * ["%i, 10 - %j"])
    tail = rng.choice(
        [
            "%r = arith.addi %q, %k : i32",
            "%r = scf.if %flag -> i32 { scf.yield %q : i32 } else { scf.yield %k : i32 }",
            f"""%r = affine.for %l = 0 to 3 iter_args(%s = %k) -> i32 {{
              %e = affine.load %in[%l, %j] : {BUFFER}
              %t = arith.muli %s, %e : i32
              %u = arith.addi %t, %q : i32
              affine.yield %u : i32
            }}""",
        ]
    )
    return f"""
    affine.for %i = {bounds()} {{
      %row = affine.load %in[{rng.choice(["%i, 0", "0, %i", "5, 5"])}] : {BUFFER}
      affine.for %j = {bounds()} {{
        %a = affine.load {source}[{subscripts()}] : {BUFFER}
        %b = affine.load %in[{subscripts()}] : {BUFFER}
        %p = affine.apply affine_map<(d0, d1) -> (d0 * 20 - d1 * 3 + 1)>(%i, %j)
        %k = arith.index_cast %p : index to i32
        %m = arith.muli %a, %row : i32
        %q = arith.divsi %m, %b : i32
        {tail}
        affine.store %r, {target}[{stored}] : {BUFFER}
      }}
    }}"""


def _function(parameters, returns, body):
    return f"func.func @main(%low: index, %n: index, %none: index, %flag: i1, {parameters}) {returns} {{{body}\n}}"


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("options", ["virtual-vector-size=4", "virtual-vector-size=2,4"])
def test_nests(seed, options):
    rng, names = random.Random(seed), [f"%out{number}" for number in range(8)]
    parameters = ", ".join(f"{name}: {BUFFER}" for name in ["%in", *names])
    ir = _function(parameters, "", "".join(_nest(rng, name, "," not in options) for name in names) + "return")
    after = lower(ir, f"affine-super-vectorize{{{options}}}", emit=["mlir"]).mlir
    assert "vector.transfer_write" in after
    arguments = [2, 9, -3, seed % 2 == 0, *[GRID] * (len(names) + 1)]
    assert run(after, *arguments, opt_level=0).args == run(ir, *arguments, opt_level=0).args


def test_reductions_give_the_same_bits():
    kinds = [(kind, "i32") for kind in ("addi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui")]
    kinds += [(kind, "f32") for kind in ("addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf")]
    loops = "".join(
        f"""
        %{kind} = affine.for %i = %low to %n iter_args(%s = %start_{type}) -> {type} {{
          %e = affine.load %{type}[%i] : memref<?x{type}>
          %t = arith.{kind} %e, %s : {type}
          affine.yield %t : {type}
        }}"""
        for kind, type in kinds
    )
    types = ", ".join(type for _, type in kinds)
    parameters = "%i32: memref<?xi32>, %f32: memref<?xf32>, %start_i32: i32, %start_f32: f32"
    ir = _function(parameters, f"-> ({types})", f"{loops} return {', '.join(f'%{k}' for k, _ in kinds)} : {types}")
    after = lower(ir, "affine-super-vectorize{virtual-vector-size=4 vectorize-reductions}", emit=["mlir"]).mlir
    assert after.count("vector.reduction") == len(kinds)
    data = [[-3, -7, -15, -9, -11, -5, -13], [-1e8, -0.3, 1e8, -0.7, -3.3, -1e-3, -7.0], -21, -0.1]
    for end in (7, 0):
        assert run(after, 1, end, 0, True, *data).results == run(ir, 1, end, 0, True, *data).results


def test_a_dependence_is_named():
    ir = """
    func.func @f(%m: memref<16xf32>) {
      affine.for %i = 0 to 15 {
        %v = affine.load %m[%i] : memref<16xf32>
        affine.store %v, %m[%i + 1] : memref<16xf32>
      }
      return
    }"""
    response = lower(ir, "affine-super-vectorize{virtual-vector-size=4}", emit=["mlir", "remarks"])
    assert "vector" not in response.mlir
    (remark,) = response.remarks
    assert "line 4" in remark.message and "line 5" in remark.message


def test_a_refusal_leaves_nothing_behind():
    ir = """
    func.func @main(%m: memref<8x1xindex>, %n: index) {
      affine.for %i = 0 to %n { affine.store %i, %m[%i * 2, 0] : memref<8x1xindex> }
      return
    }"""
    vectorized = run(ir, [[0]] * 8, 4, pipeline="affine-super-vectorize{virtual-vector-size=4},auto")
    assert vectorized.args == run(ir, [[0]] * 8, 4).args


def test_strided_and_indirect_accesses():
    ir = """
    func.func @main(%at: memref<9xindex>, %from: memref<3xi32>, %to: memref<9xi32>) {
      affine.for %i = 0 to 9 step 2 {
        %k = affine.load %at[%i] : memref<9xindex>
        %v = memref.load %from[%k] : memref<3xi32>
        affine.store %v, %to[8 - %i] : memref<9xi32>
      }
      return
    }"""
    after = lower(ir, "affine-super-vectorize{virtual-vector-size=4}", emit=["mlir"]).mlir
    assert (after.count("vector.gather"), after.count("vector.scatter")) == (2, 1)
    result = run(after, [2, 99, 0, 99, 1, 99, 1, 99, 0], [10, 20, 30], [0] * 9, opt_level=0)
    assert result.args[2] == [10, 0, 20, 0, 20, 0, 10, 0, 30]


@pytest.mark.parametrize("length", range(3, 8))
def test_an_index_at_the_end_of_a_chain_of_maps(length):
    chain = "\n".join(f"%i{n + 1} = affine.apply affine_map<(d0) -> (d0 + 1)>(%i{n})" for n in range(length))
    ir = f"""
    func.func @main(%from: memref<16xi32>, %to: memref<8xi32>) {{
      affine.for %i0 = 0 to 8 {{
        {chain}
        %v = affine.load %from[%i{length}] : memref<16xi32>
        affine.store %v, %to[%i0] : memref<8xi32>
      }}
      return
    }}"""
    arguments, pipeline = (list(range(16)), [0] * 8), "affine-super-vectorize{virtual-vector-size=4},auto"
    assert run(ir, *arguments, pipeline=pipeline, opt_level=0).args == run(ir, *arguments, opt_level=0).args
