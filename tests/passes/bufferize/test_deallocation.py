"""Buffers are freed once, after their last use, as the run-time checks verify."""

import pytest

from passes.bufferize.buffer_programs import program
from support import EXPLICIT, fails, lower, transform, upstream

PIPELINE = "buffer-deallocation-pipeline"
DYNAMIC = PIPELINE + "{private-function-dynamic-ownership}"
BUFFERIZE = "one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map}"
FREE = BUFFERIZE + ",free-tensor-buffers"
TYPES = "!m = memref<2xi64>\n!t = tensor<300xi64>\n"


def outcome(ir, pipeline, *args, checks=True):
    """The results, and the codes of the checker's warnings."""
    response = lower(ir, pipeline, execute={"args": list(args), "checks": checks}, target={"opt_level": 0})
    return response.execution.results, [each.code for each in response.diagnostics if each.stage == "run"]


def is_static(text):
    return not any(word in text for word in ("i1", "extract_aligned_pointer", "clone"))


@pytest.mark.parametrize("seed", range(3))
def test_random_memref_programs(seed):
    ir, args = program(seed), ([seed, 0], [1, 2], [3, 4])
    expected, _ = outcome(ir, "auto", *args, checks=False)
    assert outcome(ir, (PIPELINE, DYNAMIC)[seed % 2] + ",auto", *args) == (expected, [])


@pytest.mark.parametrize(("seed", "size"), [(1, 2), (2, 200)])
def test_random_tensor_programs(seed, size):
    ir, args = program(seed, tensor_size=size), ([seed, 0], [1] * size, [3] * size)
    never_freed = f"{BUFFERIZE},convert-linalg-to-loops,{EXPLICIT}"
    assert outcome(ir, "auto", *args) == outcome(ir, never_freed, *args, checks=False)


@pytest.mark.parametrize("pipeline", [DYNAMIC, "ownership-based-buffer-deallocation"])
def test_upstream_reads_the_result(pipeline):
    assert "dealloc" in upstream("mlir-opt-22", text=transform(program(1), pipeline))


def test_a_buffer_is_freed_right_after_its_last_use():
    ir = """func.func @main(%x: i64, %i: index) -> i64 {
      %a = tensor.splat %x : !t
      %y = tensor.extract %a[%i] : !t
      %b = tensor.splat %y : !t
      %z = tensor.extract %b[%i] : !t
      return %z : i64
    }"""
    words = [word for word in transform(TYPES + ir, FREE).replace("(", " ").split() if word.startswith("memref.")]
    assert words == ["memref.alloc", "memref.load", "memref.dealloc"] * 2


def test_a_loop_that_swaps_and_replaces_its_buffers_needs_no_flag():
    ir = """func.func @main(%n: index) -> !m {
      %c1 = arith.constant 1 : index
      %a = memref.alloc() : !m
      %b = memref.alloc() : !m
      %r:2 = scf.for %i = %c1 to %n step %c1 iter_args(%x = %a, %y = %b) -> (!m, !m) {
        %new = memref.alloc() : !m
        memref.copy %x, %new : !m to !m
        scf.yield %y, %new : !m, !m
      }
      return %r#0 : !m
    }"""
    text = transform(TYPES + ir, PIPELINE)
    assert is_static(text)
    assert text.count("memref.dealloc") == 2


def test_a_loop_that_makes_a_tensor_on_each_trip_runs_in_constant_memory():
    ir = """func.func @main(%n: index, %one: i8) -> i8 {
      %c1 = arith.constant 1 : index
      %first = tensor.empty() : tensor<100000000xi8>
      %start = tensor.insert %one into %first[%c1] : tensor<100000000xi8>
      %r = scf.for %i = %c1 to %n step %c1 iter_args(%t = %start) -> tensor<100000000xi8> {
        %new = tensor.empty() : tensor<100000000xi8>
        %old = tensor.extract %t[%c1] : tensor<100000000xi8>
        %sum = arith.addi %old, %one : i8
        %next = tensor.insert %sum into %new[%c1] : tensor<100000000xi8>
        scf.yield %next : tensor<100000000xi8>
      }
      %x = tensor.extract %r[%c1] : tensor<100000000xi8>
      return %x : i8
    }"""
    assert outcome(ir, "auto", 100, 1, checks=False) == ([100], [])


IDENTITY = """func.func {} @same(%t: !t) -> !t {{ return %t : !t }}
func.func @main(%x: i64, %i: index) -> i64 {{
  %a = tensor.splat %x : !t
  %b = call @same(%a) : (!t) -> !t
  %y = tensor.extract %b[%i] : !t
  return %y : i64
}}"""


@pytest.mark.parametrize(("visibility", "clones"), [("private", 0), ("public", 1)])
def test_only_a_public_function_clones_its_argument(visibility, clones):
    ir = TYPES + IDENTITY.format(visibility)
    assert transform(ir, FREE).count("bufferization.clone") == clones
    assert outcome(ir, "auto", 5, 1) == ([5], [])


@pytest.mark.parametrize(
    "pipeline",
    ["auto", f"{BUFFERIZE},auto", f"{BUFFERIZE},{PIPELINE},auto", f"{BUFFERIZE},func.func(buffer-deallocation),auto"],
)
def test_tensors_beside_buffers_that_the_program_frees(pipeline):
    ir = """func.func @main(%x: i64, %i: index) -> i64 {
      %own = memref.alloc() : memref<300xi64>
      %a = tensor.splat %x : !t
      %b = tensor.splat %x : !t
      bufferization.materialize_in_destination %a in writable %own : (!t, memref<300xi64>) -> ()
      bufferization.dealloc_tensor %a : !t
      %exposed = bufferization.to_buffer %b : !t to memref<300xi64>
      %y = memref.load %own[%i] : memref<300xi64>
      %z = memref.load %exposed[%i] : memref<300xi64>
      memref.dealloc %own : memref<300xi64>
      memref.dealloc %exposed : memref<300xi64>
      %sum = arith.addi %y, %z : i64
      return %sum : i64
    }"""
    assert outcome(TYPES + ir, pipeline, 4, 1) == ([8], [])


def test_auto_frees_what_is_bufferized_after_the_users_own_deallocation():
    ir = TYPES + IDENTITY.format("public")
    assert outcome(ir, f"one-shot-bufferize,{PIPELINE},auto", 5, 1) == ([5], [])


def test_a_returned_view_is_cloned_though_it_was_never_written():
    ir = """!v = memref<2xi64, strided<[2]>>
    func.func private @part(%m: memref<4xi64>) -> !v {
      %part = memref.subview %m[0] [2] [2] : memref<4xi64> to !v
      return %part : !v
    }
    func.func @main(%x: i64) -> i64 {
      %m = memref.alloc() : memref<4xi64>
      affine.store %x, %m[2] : memref<4xi64>
      %part = call @part(%m) : (memref<4xi64>) -> !v
      %y = affine.load %part[1] : !v
      return %y : i64
    }"""
    assert outcome(ir, f"{PIPELINE},auto", 5) == ([5], [])


def test_auto_leaves_the_programs_own_allocations():
    ir = """func.func @main(%x: i64, %i: index) -> i64 {
      %own = memref.alloc() : !m
      memref.store %x, %own[%i] : !m
      %a = tensor.splat %x : !t
      %y = tensor.extract %a[%i] : !t
      return %y : i64
    }"""
    assert outcome(TYPES + ir, "auto", 4, 1) == ([4], ["leak"])


def test_the_pipeline_of_auto_gives_the_same_code_again():
    first = lower(program(3, tensor_size=2), emit=["llvm_ir"])
    assert lower(program(3, tensor_size=2), first.pipeline, emit=["llvm_ir"]).llvm_ir == first.llvm_ir


def test_a_buffer_that_is_stored_or_addressed_stays_alive():
    ir = """func.func @main(%x: i64, %i: index) -> (i64, i64) {
      %c0 = arith.constant 0 : index
      %box = memref.alloca() : memref<!m>
      %a = memref.alloc() : !m
      %b = memref.alloc() : !m
      memref.store %x, %a[%i] : !m
      memref.store %x, %b[%c0] : !m
      memref.store %a, %box[] : memref<!m>
      %address = memref.extract_aligned_pointer_as_index %b : !m -> index
      %number = arith.index_cast %address : index to i64
      %pointer = llvm.inttoptr %number : i64 to !llvm.ptr
      %again = memref.load %box[] : memref<!m>
      %y = memref.load %again[%i] : !m
      %z = llvm.load %pointer : !llvm.ptr -> i64
      return %y, %z : i64, i64
    }"""
    assert outcome(TYPES + ir, PIPELINE + ",auto", 4, 1) == ([4, 4], ["leak"])


def test_an_alias_test_on_a_shifted_view_is_refused():
    ir = """func.func @main(%c: i1, %i: index, %other: !m) -> !m {
      %bytes = memref.alloc() : memref<64xi8>
      %view = memref.view %bytes[%i][] : memref<64xi8> to !m
      %either = arith.select %c, %view, %other : !m
      memref.copy %view, %other : !m to !m
      return %either : !m
    }"""
    assert "memref.view" in fails(TYPES + ir, PIPELINE).message


@pytest.mark.parametrize(
    "type",
    [
        "memref<2x2xi64, strided<[4, 2], offset: 1>>",
        "memref<?x2xi64, strided<[?, 2], offset: ?>>",
        "memref<?x?xi64, strided<[?, ?], offset: ?>>",
        "memref<*xi64>",
    ],
)
def test_clone(type):
    part = "memref<2x2xi64, strided<[4, 2], offset: 1>>"
    general = "memref<2x2xi64, strided<[?, ?], offset: ?>>"
    ir = f"""func.func @main(%m: memref<2x4xi64>) -> memref<2x2xi64> {{
      %part = memref.subview %m[0, 1] [2, 2] [1, 2] : memref<2x4xi64> to {part}
      %source = memref.cast %part : {part} to {type}
      %clone = bufferization.clone %source : {type} to {type}
      %zero = arith.constant 0 : i64
      linalg.fill ins(%zero : i64) outs(%m : memref<2x4xi64>)
      %ranked = memref.cast %clone : {type} to {general}
      %out = memref.alloc() : memref<2x2xi64>
      memref.copy %ranked, %out : {general} to memref<2x2xi64>
      return %out : memref<2x2xi64>
    }}"""
    (result,), codes = outcome(ir, PIPELINE + ",auto", [[0, 1, 2, 3], [4, 5, 6, 7]])
    assert (result, codes) == ([[1, 3], [5, 7]], [])


@pytest.mark.parametrize("pipeline", ["auto", "buffer-deallocation-simplification,auto"])
@pytest.mark.parametrize("choice", [False, True])
def test_the_dealloc_op(pipeline, choice):
    ir = """func.func @main(%c: i1) -> (i1, i1) {
      %true = arith.constant true
      %a = memref.alloc() : !m
      %b = memref.alloc() : !m
      %d = memref.alloc() : !m
      %e = memref.alloc() : !m
      %either = arith.select %c, %a, %b : !m
      %kept:2 = bufferization.dealloc (%a, %b, %a, %e : !m, !m, !m, !m) if (%true, %true, %c, %true)
        retain (%either, %d : !m, !m)
      %last = bufferization.dealloc (%d : !m) if (%c) retain (%d : !m)
      bufferization.dealloc (%either, %d, %d : !m, !m, !m) if (%kept#0, %true, %last)
      return %kept#1, %last : i1, i1
    }"""
    assert outcome(TYPES + ir, pipeline, choice) == ([False, choice], [])


def test_an_entry_whose_signature_changes_is_refused():
    ir = "func.func private @main(%m: !m) -> !m { return %m : !m }"
    for name in (DYNAMIC, "drop-equivalent-buffer-results", "buffer-results-to-out-params"):
        assert "changed the type" in fails(TYPES + ir, f"{name},auto", execute={"args": [[1, 2]]}).message
