"""The passes that move allocations, frees and results do so where it is legal, and change no result."""

import pytest

from passes.bufferize.buffer_programs import program
from support import fails, run, transform

PASSES = [
    "buffer-hoisting",
    "buffer-loop-hoisting",
    "promote-buffers-to-stack",
    "drop-equivalent-buffer-results",
    "buffer-results-to-out-params{hoist-static-allocs}",
]
TYPES = "!m = memref<2xi64>\n"


@pytest.mark.parametrize("seed", range(2))
def test_random_programs(seed):
    ir, args = program(seed, writes=True), ([seed, 0], [1, 2], [3, 4])
    moved = run(ir, *args, pipeline=",".join([*PASSES[seed % 2 :], "auto"]), opt_level=0)
    assert moved.results == run(ir, *args, opt_level=0).results


def in_loop(body, passed="%m"):
    return f"""{TYPES}func.func @main(%n: index, %x: i64, %init: !m) {{
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c1 to %n step %c1 iter_args(%m = %init) -> !m {{
        %a = memref.alloc() : !m
        {body}
        scf.yield {passed} : !m
      }}
      return
    }}"""


PARALLEL = """func.func @main() {
  scf.forall (%i) in (4) { %a = memref.alloc() : memref<2xi64> }
  return
}"""


@pytest.mark.parametrize(
    ("ir", "is_hoisted"),
    [
        (in_loop("memref.copy %m, %a : !m to !m"), True),
        (in_loop("", "%a"), False),
        (in_loop("memref.dealloc %a : !m"), False),
        (in_loop("%box = memref.alloca() : memref<!m>\nmemref.store %a, %box[] : memref<!m>"), False),
        (PARALLEL, False),
    ],
    ids=["local", "carried", "freed", "stored", "parallel"],
)
def test_loop_hoisting(ir, is_hoisted):
    text = transform(ir, "func.func(buffer-loop-hoisting)")
    assert (text.index("memref.alloc()") < text.index("scf.for")) == is_hoisted


def test_a_hoisted_size_does_not_count_if_the_loop_never_runs():
    ir = """func.func @main(%n: index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      scf.for %i = %c0 to %n step %c1 { %a = memref.alloc(%n) : memref<?xi64> }
      return
    }"""
    text = transform(ir, "buffer-loop-hoisting")
    assert text.index("memref.alloc") < text.index("scf.for")
    assert run(ir, -1, pipeline="buffer-loop-hoisting,auto", opt_level=0).results == []


def test_hoisting_takes_only_what_outlives_its_branch():
    ir = """func.func @main(%c: i1, %m: !m) -> !m {
      %r = scf.if %c -> !m {
        %local = memref.alloc() : memref<3xi64>
        %a = memref.alloc() : !m
        scf.yield %a : !m
      } else { scf.yield %m : !m }
      return %r : !m
    }"""
    text = transform(TYPES + ir, "buffer-hoisting")
    assert text.index("alloc() : memref<2x") < text.index("scf.if") < text.index("alloc() : memref<3x")


def test_promotion_takes_small_buffers_that_do_not_leave():
    ir = """func.func @main() -> memref<2xi64> {
      %small = memref.alloc() : memref<128xi64>
      %large = memref.alloc() : memref<129xi64>
      %returned = memref.alloc() : memref<2xi64>
      return %returned : memref<2xi64>
    }"""
    assert transform(ir, "promote-buffers-to-stack").count("memref.alloca") == 1
    assert transform(ir, "promote-buffers-to-stack{max-alloc-size-in-bytes=2048}").count("memref.alloca") == 2


def test_a_free_moves_up_to_the_last_use_of_any_view():
    ir = """func.func @main(%x: i64, %i: index, %m: !m) {
      %a = memref.alloc() : !m
      %view = memref.cast %a : !m to memref<?xi64>
      memref.store %x, %view[%i] : memref<?xi64>
      %y = memref.load %m[%i] : !m
      memref.dealloc %a : !m
      return
    }"""
    text = transform(TYPES + ir, "optimize-allocation-liveness")
    assert text.index("memref.store") < text.index("memref.dealloc") < text.index("memref.load")


MAKER = """func.func private @make(%n: index, %x: i64) -> memref<?xi64> {
  %a = memref.alloc(%n) : memref<?xi64>
  linalg.fill ins(%x : i64) outs(%a : memref<?xi64>)
  return %a : memref<?xi64>
}
func.func @main(%n: index, %x: i64) -> i64 {
  %a = call @make(%n, %x) : (index, i64) -> memref<?xi64>
  %y = affine.load %a[2] : memref<?xi64>
  return %y : i64
}"""


def test_out_params_of_dynamic_size():
    name = "buffer-results-to-out-params{hoist-dynamic-allocs add-result-attr}"
    text = transform(MAKER, name)
    assert "{bufferize.result})" in text
    assert text.index("@main") < text.index("memref.alloc")
    assert run(MAKER, 3, 9, pipeline=f"{name},auto").results == [9]
    assert "hoist-dynamic-allocs" in fails(MAKER, "buffer-results-to-out-params").hint


def test_a_returned_argument_is_dropped_through_casts():
    ir = """func.func private @same(%m: !m) -> memref<?xi64> {
      %cast = memref.cast %m : !m to memref<?xi64>
      return %cast : memref<?xi64>
    }
    func.func @main(%m: !m) -> i64 {
      %r = call @same(%m) : (!m) -> memref<?xi64>
      %y = affine.load %r[1] : memref<?xi64>
      return %y : i64
    }"""
    assert "-> ()" in transform(TYPES + ir, "drop-equivalent-buffer-results")
    assert run(TYPES + ir, [1, 2], pipeline="drop-equivalent-buffer-results,auto").results == [2]


def test_auto_makes_no_heap_buffer_for_a_loop_on_scalar_tensors():
    ir = """!s = tensor<i64>
    func.func @main(%n: i64) -> i64 {
      %one = arith.constant dense<1> : !s
      %r:2 = scf.while (%a = %one, %b = %one) : (!s, !s) -> (!s, !s) {
        %x = tensor.extract %a[] : !s
        %more = arith.cmpi slt, %x, %n : i64
        scf.condition(%more) %a, %b : !s, !s
      } do {
      ^bb0(%a: !s, %b: !s):
        %x = tensor.extract %a[] : !s
        %y = tensor.extract %b[] : !s
        %sum = arith.addi %x, %y : i64
        %next = tensor.from_elements %sum : !s
        %last = tensor.from_elements %x : !s
        scf.yield %next, %last : !s, !s
      }
      %x = tensor.extract %r#0[] : !s
      return %x : i64
    }"""
    assert "malloc" not in transform(ir, "auto")
    assert run(ir, 100).results == [144]
