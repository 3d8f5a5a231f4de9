"""The shapes that the transforms of counted loops make, their limits, and their steps in a schedule."""

import pytest

from support import assert_round_trips, fails, lower, run, transform

TILES = """
func.func @main(%m: memref<?xindex>, %lower: index, %upper: index) {
  %four = arith.constant 4 : index
  scf.for %i = %lower to %upper step %four {
    %size = affine.min affine_map<(d0)[s0] -> (4, s0 - d0)>(%i)[%upper]
    memref.store %size, %m[%i] : memref<?xindex>
  }
  return
}"""

VISITS = """
func.func @main(%m: memref<20x20xindex>, %lower: index, %upper: index, %step: index) {{
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  {head} {{
    %x = affine.apply affine_map<(d0) -> (d0 + 5)>(%i)
    %old = memref.load %m[%x, %j] : memref<20x20xindex>
    %new = arith.addi %old, %c2 : index
    memref.store %new, %m[%x, %j] : memref<20x20xindex>
  }}
  return
}}"""
BLANK = [[0] * 20] * 20


def scheduled(payload, target, steps):
    return f"""module attributes {{transform.with_named_sequence}} {{ {payload}
      transform.named_sequence @__transform_main(%root: !transform.any_op) {{
        %loop = transform.structured.match ops{{["{target}"]}} in %root : (!transform.any_op) -> !transform.any_op
        {steps.replace("!op", "!transform.any_op")}
        transform.yield
      }}
    }}"""


def after_schedule(*parts):
    return transform(scheduled(*parts), "transform-interpreter,test-transform-dialect-erase-schedule")


def test_peeling_decides_the_size_of_a_tile():
    after = transform(TILES, "scf-for-loop-peeling")
    assert after.count("scf.for") == 2 and "affine.min" not in after
    assert run(after, [0] * 12, 1, 11).args == run(TILES, [0] * 12, 1, 11).args


@pytest.mark.parametrize(
    ("head", "pipeline"),
    [
        *(
            ("scf.parallel (%i, %j) = (%lower, %c0) to (%upper, %upper) step (%step, %c2)", pipeline)
            for pipeline in (
                "scf-parallel-loop-tiling{parallel-loop-tile-sizes=3,4}",
                "scf-parallel-loop-tiling{parallel-loop-tile-sizes=2,3 no-min-max-bounds}",
            )
        ),
        (
            "affine.parallel (%i, %j) = (symbol(%lower), 1) to (min(symbol(%upper), 12), 9) step (1, 3)",
            "affine-loop-normalize",
        ),
    ],
)
def test_a_parallel_loop_visits_each_point_once(head, pipeline):
    ir = VISITS.format(head=head)
    after = transform(ir, pipeline)
    assert after != transform(ir, "")
    for bounds in ((-5, 13, 2), (3, -(2**63), 1), (0, 9, 2**62)):
        assert run(after, BLANK, *bounds, opt_level=0).args == run(ir, BLANK, *bounds, opt_level=0).args


def test_a_huge_loop_is_not_unrolled_fully():
    ir = "func.func @f() { affine.for %i = 0 to 1000000000000 { vector.print %i : index } return }"
    response = lower(ir, "affine-loop-unroll{unroll-factor=-1}", emit=["mlir", "remarks"])
    assert response.mlir == transform(ir, "")
    assert "fixed limit" in response.remarks[0].message


@pytest.mark.parametrize(
    "pipeline",
    [
        "affine-loop-unroll{unroll-factor=0}",
        "scf-parallel-loop-tiling{parallel-loop-tile-sizes=4,0}",
        "affine-super-vectorize{virtual-vector-size=x}",
        "affine-super-vectorize{virtual-vector-size=4,4 vectorize-reductions}",
    ],
)
def test_bad_options(pipeline):
    assert fails(TILES, pipeline).code == "invalid_option"


def test_a_condition_that_the_loop_contradicts_goes():
    ir = """
    func.func @f(%n: index) {
      affine.for %i = 0 to %n {
        affine.if affine_set<(d0)[s0] : (d0 - s0 >= 0)>(%i)[%n] { vector.print %i : index }
        affine.if affine_set<(d0)[s0] : (d0 - s0 + 1 >= 0)>(%i)[%n] { vector.print %n : index }
      }
      return
    }"""
    after = transform(ir, "affine-simplify-structures")
    assert after.count("affine.if") == 1 and "vector.print %arg0" in after


def test_a_schedule_peels_unrolls_and_outlines():
    steps = """
      %for = transform.cast %loop : !op to !transform.op<"scf.for">
      %whole, %rest = transform.loop.peel %for : (!transform.op<"scf.for">) -> (!op, !op)
      transform.loop.unroll %whole {factor = 2} : !op
      %function, %call = transform.loop.outline %rest {func_name = "main"} : (!op) -> (!op, !op)"""
    assert_round_trips(scheduled(TILES, "scf.for", steps))
    after = after_schedule(TILES, "scf.for", steps)
    assert (after.count("scf.for"), after.count("func.func"), after.count("memref.store")) == (3, 2, 4)
    assert run(after, [0] * 16, 1, 15).args == run(TILES, [0] * 16, 1, 15).args


@pytest.mark.parametrize(
    ("space", "steps", "loops"),
    [
        (
            "(%upper, 7)",
            """%outer, %inner = transform.loop.forall_to_for %loop : (!op) -> (!op, !op)
            %one = transform.loop.coalesce %outer : (!op) -> !op""",
            ["scf.for"],
        ),
        ("(%upper, 7)", "%new = transform.loop.forall_to_parallel %loop : (!op) -> !op", ["scf.parallel"]),
        ("(1, 1)", "transform.loop.promote_if_one_iteration %loop : !op", []),
    ],
)
def test_a_schedule_rewrites_a_forall(space, steps, loops):
    ir = VISITS.format(head=f"scf.forall (%i, %j) in {space}")
    after = after_schedule(ir, "scf.forall", steps)
    assert [word for word in after.split() if word in ("scf.for", "scf.forall", "scf.parallel")] == loops
    assert run(after, BLANK, 0, 5, 1).args == run(ir, BLANK, 0, 5, 1).args


def test_peeling_the_front_returns_the_main_loop_first():
    steps = """
      %for = transform.cast %loop : !op to !transform.op<"scf.for">
      %rest, %first = transform.loop.peel %for {peel_front = true} : (!transform.op<"scf.for">) -> (!op, !op)
      transform.annotate %rest "rest" : !op"""
    after = after_schedule(TILES, "scf.for", steps)
    assert after.index("{rest}") > after.rindex("scf.for")


def test_loop_bounds_decide_a_minimum():
    ir = TILES.replace("(4, s0 - d0)", "(1, s0 - d0)")
    steps = "transform.apply_patterns to %loop { transform.apply_patterns.scf.for_loop_canonicalization } : !op"
    assert "affine.min" not in after_schedule(ir, "func.func", steps)
    assert "affine.min" in after_schedule(TILES, "func.func", steps)


@pytest.mark.parametrize(("second", "carried"), [(4, 4), (3, 1)], ids=["disjoint", "overlapping"])
def test_fixed_parts_of_a_tensor_are_hoisted(second, carried):
    ir = f"""
    func.func @main(%t: tensor<8xf32>, %n: index) -> tensor<8xf32> {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %at = arith.constant {second} : index
      %pad = arith.constant 0.0 : f32
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t) -> tensor<8xf32> {{
        %s = tensor.extract_slice %a[0] [4] [1] : tensor<8xf32> to tensor<4xf32>
        %x = vector.transfer_read %s[%c1], %pad {{in_bounds = [true]}} : tensor<4xf32>, vector<3xf32>
        %y = vector.transfer_read %a[%at], %pad {{in_bounds = [true]}} : tensor<8xf32>, vector<3xf32>
        %sum = arith.addf %x, %y : vector<3xf32>
        %u = vector.transfer_write %sum, %s[%c1] {{in_bounds = [true]}} : vector<3xf32>, tensor<4xf32>
        %b = tensor.insert_slice %u into %a[0] [4] [1] : tensor<4xf32> into tensor<8xf32>
        %c = vector.transfer_write %x, %b[%at] {{in_bounds = [true]}} : vector<3xf32>, tensor<8xf32>
        scf.yield %c : tensor<8xf32>
      }}
      return %r : tensor<8xf32>
    }}"""
    after = after_schedule(ir, "scf.for", "transform.loop.hoist_loop_invariant_subsets %loop : !op")
    assert next(line for line in after.splitlines() if "iter_args" in line).count("%arg") == carried + 3
    for trips in (0, 3):
        assert run(after, list(range(8)), trips).results == run(ir, list(range(8)), trips).results
