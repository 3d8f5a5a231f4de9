import numpy as np
import pytest

from passes.schedule.schedules import scheduled
from support import assert_round_trips, fails, lower, run_arrays

PIPELINE = "transform-interpreter,auto"


def layer(rows):
    a, c = f"memref<{rows}x5xi32>", f"memref<{rows}x7xi32>"
    return f"""func.func @main(%a: {a}, %b: memref<5x7xi32>, %c: {c}) -> {c} {{
      linalg.matmul ins(%a, %b : {a}, memref<5x7xi32>) outs(%c : {c})
      return %c : {c}
    }}"""


def steps(blocks, threads, grid="", block="[4, 2, 1]"):
    def mapping(level, axes):
        return ", ".join(f"#gpu.{level}<{axis}>" for axis in axes.split())

    return f"""%op = .structured.match ops{{["linalg.matmul"]}} in %root :: 1 -> 1
      %t, %l = .structured.tile_using_forall %op tile_sizes [4, 3] (mapping = [{mapping("block", blocks)}]) :: 1 -> 2
      %u, %m = .structured.tile_using_forall %t tile_sizes [1, 1] (mapping = [{mapping("thread", threads)}]) :: 1 -> 2
      %f = .structured.match ops{{["func.func"]}} in %root :: 1 -> 1
      %k = .gpu.map_forall_to_blocks %f generate_gpu_launch {grid} :: 1 -> 1
      %g = .gpu.map_nested_forall_to_threads %k block_dims = {block} :: 1 -> 1"""


@pytest.mark.parametrize(
    ("rows", "schedule"),
    [
        (12, steps("y x", "x y")),
        ("?", steps("x z", "y x", block="[2, 3, 2]")),
        ("?", steps("linear_dim_1 linear_dim_0", "linear_dim_0 linear_dim_1", "grid_dims = [2, 1, 2]")),
    ],
    ids=["exact", "other sizes", "linear"],
)
def test_each_iteration_runs_once(rows, schedule):
    ir, random = scheduled(layer(rows), schedule), np.random.default_rng(0)
    mapped = lower(ir, "transform-interpreter,test-transform-dialect-erase-schedule", emit=["mlir"]).mlir
    assert "gpu.launch" in mapped and "scf.forall" not in mapped
    height = 11 if rows == "?" else rows
    a, b, c = (random.integers(9, size=shape, dtype=np.int32) for shape in ((height, 5), (5, 7), (height, 7)))
    assert np.array_equal(run_arrays(ir, a, b, c, pipeline=PIPELINE)[0], a @ b + c)


AROUND = """func.func @main(%a: memref<8xi32>) -> memref<8xi32> {
  %c1 = arith.constant 1 : index
  gpu.launch blocks(%x, %y, %z) in (%p = %c1, %q = %c1, %r = %c1)
    threads(%u, %v, %w) in (%s = %c1, %t = %c1, %o = %c1) {
    linalg.add ins(%a, %a : memref<8xi32>, memref<8xi32>) outs(%a : memref<8xi32>)
    %second = memref.load %a[%c1] : memref<8xi32>
    scf.forall (%i) in (8) {
      %old = memref.load %a[%i] : memref<8xi32>
      %new = arith.addi %old, %second : i32
      memref.store %new, %a[%i] : memref<8xi32>
    } {mapping = [#gpu.LEVEL<x>]}
    gpu.terminator
  }
  return %a : memref<8xi32>
}"""
LAUNCH = '%k = .structured.match ops{["gpu.launch"]} in %root :: 1 -> 1\n'


@pytest.mark.parametrize(
    ("level", "step"),
    [("thread", "map_nested_forall_to_threads %k block_dims = [4, 2, 1]"), ("block", "map_forall_to_blocks %k")],
)
def test_the_ops_around_a_loop_take_effect_once(level, step):
    ir = scheduled(AROUND.replace("LEVEL", level), f"{LAUNCH}%g = .gpu.{step} :: 1 -> 1")
    a = np.arange(8, dtype=np.int32)
    assert np.array_equal(run_arrays(ir, a, pipeline=PIPELINE)[0], 2 * a + 2)
    codes = [each.code for each in lower(ir, "transform-interpreter", emit=["mlir"]).diagnostics]
    assert codes == ["transform_declined"] * (level == "block")


def test_a_block_that_no_gpu_has_is_refused():
    ir = scheduled(layer(12), steps("y x", "x y", block="[64, 64, 1]"))
    assert "at most 1024 threads" in fails(ir, PIPELINE).message


def test_the_steps_round_trip():
    block = "[4, 2, 1] sync_after_distribute = false warp_size = 64"
    assert_round_trips(scheduled(layer(12), steps("y x", "x y", "grid_dims = [2, 1, 2]", block)))
