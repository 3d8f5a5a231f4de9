"""Allocations, globals, atomics and the stack."""

import numpy as np
import pytest

from support import fails, lower, respond, run, transform

REST = "convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts"
ALLOCATORS = ["", "{use-aligned-alloc=true}", "{use-generic-functions=true}"]


@pytest.mark.parametrize("options", ALLOCATORS)
def test_buffers_are_aligned_in_every_memory_space(options):
    cases = [
        ("alloc", "{alignment = 4096}", "memref<?xi8>", 4096),
        ("alloc", "{alignment = 256}", "memref<?xf32, 3>", 256),
        ("alloc", "", "memref<?xvector<64xf32>>", 256),
        ("alloc", "{alignment = 2}", "memref<?xvector<24xf64>>", 256),
        ("alloca", "{alignment = 512}", "memref<?xi8, 5>", 512),
        ("alloca", "{alignment = 2}", "memref<?xvector<32xf32>>", 128),
    ]
    body = "".join(
        f"""%m{i} = memref.{op}(%n) {attrs} : {type}
        %p{i} = memref.extract_aligned_pointer_as_index %m{i} : {type} -> index
        vector.print %p{i} : index\n"""
        for i, (op, attrs, type, _) in enumerate(cases)
    )
    frees = "".join(f"memref.dealloc %m{i} : {case[2]}\n" for i, case in enumerate(cases) if case[0] == "alloc")
    ir = f"func.func @main(%n: index) {{ {body} {frees} return }}"
    addresses = run(ir, 3, pipeline=f"finalize-memref-to-llvm{options},{REST}").stdout.split()
    assert [int(address) % case[3] for address, case in zip(addresses, cases, strict=True)] == [0] * len(cases)


RECORDING_ALLOCATOR = """
memref.global "private" @asked : memref<i64> = dense<0>
llvm.func @_mlir_memref_to_llvm_alloc(%bytes: i64) -> !llvm.ptr {
  %asked = memref.get_global @asked : memref<i64>
  memref.store %bytes, %asked[] : memref<i64>
  %null = llvm.mlir.zero : !llvm.ptr
  llvm.return %null : !llvm.ptr
}
"""


def test_the_byte_count_is_exact_and_saturates():
    cases = [
        ("memref<?x5x?xf32>", (3, 7), "", 420),
        ("memref<?xi1>", (9,), "", 9),
        ("memref<?xi24>", (9,), "", 36),
        ("memref<?x?xf64>", (2**32, 2**32), "", -1),
        ("memref<?xf64>", (2**61 + 1,), "", -1),
        ("memref<4x?xi8>", (2**62,), "", -1),
        ("memref<?xi8>", (-8,), "{alignment = 64}", -1),
        ("memref<?x?x?xf64>", (2**40, 2**40, 0), "", 0),
        ("memref<3x4xi16, strided<[10, 2], offset: 5>>", (), "", 64),
        ("memref<4xi16, strided<[-1], offset: 3>>", (), "", 8),
        ("memref<?x2xi8, affine_map<(i, j) -> (8 * i + j + 3)>>", (4,), "", 29),
        ("memref<?xi8, strided<[16]>>", (2**60 + 1,), "", -1),
        ("memref<?xi8, strided<[-2], offset: 6>>", (4,), "", 7),
        ("memref<?xi8, strided<[-2], offset: 6>>", (5,), "", -1),
    ]
    body = ""
    for i, (type, sizes, attrs, _) in enumerate(cases):
        body += "".join(f"%s{i}_{j} = arith.constant {size} : index\n" for j, size in enumerate(sizes))
        body += f"%m{i} = memref.alloc({', '.join(f'%s{i}_{j}' for j in range(len(sizes)))}) {attrs} : {type}\n"
        body += f"%b{i} = memref.load %asked[] : memref<i64>\n vector.print %b{i} : i64\n"
    ir = f"{RECORDING_ALLOCATOR} func.func @main() {{ %asked = memref.get_global @asked : memref<i64>\n{body} return }}"
    printed = run(ir, pipeline=f"finalize-memref-to-llvm{{use-generic-functions=true}},{REST}").stdout
    assert list(map(int, printed.split())) == [case[3] for case in cases]


@pytest.mark.parametrize("layout", ["strided<[?, -1], offset: ?>", "affine_map<(i, j)[o, s] -> (o + i * s - j)>"])
def test_symbols_fill_a_layout(layout):
    ir = f"""{RECORDING_ALLOCATOR} !buffer = memref<3x4xi8, {layout}>
    func.func @main(%offset: index, %stride: index) -> (index, index, index, i64) {{
      %m = memref.alloc()[%offset, %stride] : !buffer
      %parts:6 = memref.extract_strided_metadata %m : !buffer -> memref<i8>, index, index, index, index, index
      %asked = memref.get_global @asked : memref<i64>
      %bytes = memref.load %asked[] : memref<i64>
      return %parts#1, %parts#4, %parts#5, %bytes : index, index, index, i64
    }}"""
    pipeline = f"finalize-memref-to-llvm{{use-generic-functions=true}},{REST}"
    assert run(ir, 5, 10, pipeline=pipeline).results == [5, 10, -1, 26]
    assert run(ir, 5, -10, pipeline=pipeline).results[-1] == -1


def test_a_stack_buffer_whose_size_wraps_faults():
    ir = """func.func @main(%n: index) {
      %m = memref.alloca(%n) : memref<?xf64>
      %p = memref.extract_aligned_pointer_as_index %m : memref<?xf64> -> index
      vector.print %p : index
      return
    }"""
    assert respond(ir, execute={"args": [2**61 + 1]}).status == "runtime_error"


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("memref.alloc() : memref<4294967296x4294967296xi8>", "index_overflow"),
        ("memref.alloca() : memref<2305843009213693953xf64>", "index_overflow"),
        ("memref.alloc()[%n] : memref<4xf32, affine_map<(i)[s] -> (i + s floordiv 2)>>", "unsupported"),
        ("memref.alloc() : memref<4xf32, strided<[-1]>>", "unsupported"),
        ("memref.alloc() : memref<4xf32, affine_map<(i) -> (i floordiv 2)>>", "unsupported_type"),
        ("memref.atomic_rmw ori %p, %bits[] : (i1, memref<i1>) -> i1", "unsupported_type"),
    ],
)
def test_what_cannot_be_lowered_is_an_error_at_its_line(line, code):
    error = fails(f"func.func @f(%n: index, %p: i1, %bits: memref<i1>) {{\n%m = {line}\nreturn }}", REST)
    assert (error.line, error.code) == (2, code)


@pytest.mark.parametrize("attrs", ["", "{alignment = 64}"])
def test_realloc_keeps_the_elements(attrs):
    ir = f"""func.func @main(%data: memref<3xi32>, %n: index) -> (memref<?xi32>, memref<2xi32>) {{
      %c3 = arith.constant 3 : index
      %a = memref.alloc() : memref<3xi32>
      memref.copy %data, %a : memref<3xi32> to memref<3xi32>
      %grown = memref.realloc %a(%n) {attrs} : memref<3xi32> to memref<?xi32>
      %x = arith.constant 9 : i32
      memref.store %x, %grown[%c3] : memref<?xi32>
      %kept = memref.alloc(%n) : memref<?xi32>
      memref.copy %grown, %kept : memref<?xi32> to memref<?xi32>
      %shrunk = memref.realloc %grown {attrs} : memref<?xi32> to memref<2xi32>
      return %kept, %shrunk : memref<?xi32>, memref<2xi32>
    }}"""
    assert run(ir, [5, 6, 7], 4).results == [[5, 6, 7, 9], [5, 6]]


def test_globals_hold_their_values():
    globals = [
        ("memref<2x2xindex>", "dense<[[1, -2], [3, 4]]>", [[1, -2], [3, 4]]),
        ("memref<f16>", "dense<1.5>", 1.5),
        ("memref<3xi1>", "dense<[true, false, true]>", [True, False, True]),
        ("memref<2xui8>", "dense<[1, 255]>", [1, 255]),
        ("memref<2x3xbf16, 2>", "dense<-2.0> {alignment = 64}", [[-2.0] * 3] * 2),
        ("memref<0xf32>", "dense<>", []),
    ]
    ir = "".join(f"memref.global constant @g{i} : {type} = {value}\n" for i, (type, value, _) in enumerate(globals))
    types = ", ".join(type for type, _, _ in globals)
    ir += f"func.func @main() -> ({types}) {{\n"
    ir += "".join(f"%g{i} = memref.get_global @g{i} : {type}\n" for i, (type, _, _) in enumerate(globals))
    ir += f"return {', '.join(f'%g{i}' for i in range(len(globals)))} : {types} }}"
    assert run(ir).results == [value for _, _, value in globals]


@pytest.mark.parametrize(("value", "element"), [("uninitialized", None), ("dense<0.0>", 0.0), ("dense<2.5>", 2.5)])
def test_a_large_global_stays_small_in_the_ir(value, element):
    ir = f"""memref.global @big : memref<300x1000xf32> = {value}
    func.func @main(%i: index, %j: index) -> f32 {{
      %big = memref.get_global @big : memref<300x1000xf32>
      %x = memref.load %big[%i, %j] : memref<300x1000xf32>
      return %x : f32
    }}"""
    response = lower(ir, emit=["mlir", "llvm_ir"], execute={"args": [299, 999]})
    assert len(response.mlir) < 5000 and len(response.llvm_ir) < 5000
    assert element is None or response.execution.results == [element]


@pytest.mark.parametrize(("type", "element"), [("ui8", 200), ("index", -7), ("bf16", 1.5), ("i24", 5), ("i1", "true")])
def test_a_large_splat_fills_its_global(type, element):
    ir = f"""memref.global "private" @big : memref<3x1667x{type}> = dense<{element}>
    func.func @main() -> memref<3x1667x{type}> {{
      %big = memref.get_global @big : memref<3x1667x{type}>
      return %big : memref<3x1667x{type}>
    }}"""
    assert run(ir).results == [[[True if type == "i1" else element] * 1667] * 3]


def test_a_vast_splat_is_past_the_limit():
    assert respond("memref.global @vast : memref<1000000x1000000xf32> = dense<1.0>").status == "limit_exceeded"


INTEGER_UPDATES = {"addi": 2, "andi": 4, "assign": 6, "maxs": 6, "maxu": -4, "mins": -4, "minu": 6, "muli": -24}
INTEGER_UPDATES |= {"ori": -2, "xori": -6}
FLOAT_UPDATES = [("addf", 1.5, 3.5), ("mulf", 1.5, 3.0), ("assign", 1.5, 2.0), ("mulf", "nan", "nan")]
FLOAT_UPDATES += [(kind, "nan", "nan") for kind in ("maximumf", "minimumf")] + [("maxnumf", "nan", 2.0)]
FLOAT_UPDATES += [("minnumf", "nan", 2.0), ("maximumf", 1.5, 2.0), ("minimumf", 1.5, 1.5), ("minnumf", 1.5, 1.5)]


@pytest.mark.parametrize(
    ("type", "operand", "updates"),
    [
        *((type, 6, [(kind, -4, new) for kind, new in INTEGER_UPDATES.items()]) for type in ("i8", "i64")),
        *((type, 2.0, FLOAT_UPDATES) for type in ("f16", "f32", "f64")),
    ],
)
def test_every_kind_of_atomic_update(type, operand, updates):
    buffer = f"memref<?x{type}>"
    body = "".join(
        f"""%i{i} = arith.constant {i} : index
        %old{i} = memref.atomic_rmw {kind} %x, %m[%i{i}] : ({type}, {buffer}) -> {type}
        memref.store %old{i}, %old[%i{i}] : {buffer}\n"""
        for i, (kind, _, _) in enumerate(updates)
    )
    ir = f"""func.func @main(%m: {buffer}, %old: {buffer}, %x: {type}, %p: i1) {{ scf.if %p {{ {body} }} return }}"""
    before, after = [update[1] for update in updates], [update[2] for update in updates]
    for pipeline in (REST, f"finalize-memref-to-llvm,{REST}"):
        assert run(ir, before, [operand] * len(before), operand, True, pipeline=pipeline).args[:2] == [after, before]


def test_generic_atomic_update_of_a_float_may_branch():
    ir = """func.func @main(%m: memref<?xf32>, %x: f32) -> f32 {
      %c1 = arith.constant 1 : index
      affine.for %i = 0 to 3 {
        %old = memref.generic_atomic_rmw %m[%i] : memref<?xf32> {
        ^current(%v: f32):
          %is_small = arith.cmpf ult, %v, %x : f32
          %new = scf.if %is_small -> f32 { scf.yield %x : f32 } else {
            %twice = arith.addf %v, %v : f32
            scf.yield %twice : f32
          }
          memref.atomic_yield %new : f32
        }
      }
      %last = memref.generic_atomic_rmw %m[%c1] : memref<?xf32> { ^same(%v: f32): memref.atomic_yield %v : f32 }
      return %last : f32
    }"""
    execution = run(ir, [1.0, 8.0, "nan"], 4.0)
    assert (execution.args[0], execution.results) == ([4.0, 16.0, 4.0], [16.0])


def test_hints_change_no_result():
    ir = """func.func @main(%i: index) -> (f32, f32) {
      %a = memref.alloc() {alignment = 64} : memref<4xf32>
      %b = memref.alloca() : memref<4xf32>
      %c = memref.assume_alignment %a, 64 : memref<4xf32>
      %d, %e = memref.distinct_objects %c, %b : memref<4xf32>, memref<4xf32>
      %x = arith.constant 1.0 : f32
      %y = arith.constant 2.0 : f32
      memref.prefetch %d[%i], write, locality<0>, data : memref<4xf32>
      memref.prefetch %e[%i], read, locality<3>, instr : memref<4xf32>
      memref.store %x, %d[%i] {nontemporal = true} : memref<4xf32>
      memref.store %y, %e[%i] {alignment = 4} : memref<4xf32>
      %u = memref.load %a[%i] {nontemporal = true} : memref<4xf32>
      %v = memref.load %b[%i] : memref<4xf32>
      return %u, %v : f32, f32
    }"""
    assert run(ir, 3).results == [1.0, 2.0]


STACK_PROBE = """
!odd = memref<2xi32, strided<[2]>>
func.func @depth() -> index {
  %slot = memref.alloca() : memref<i8>
  %at = memref.extract_aligned_pointer_as_index %slot : memref<i8> -> index
  return %at : index
}
func.func @same(%u: memref<*xi32>) -> memref<*xi32> { return %u : memref<*xi32> }
func.func @main(%m: memref<4xi32>, %shape: memref<?xindex>, %n: index, %p: i1, %depths: memref<3xindex>) {
  %u = memref.cast %m : memref<4xi32> to memref<*xi32>
  affine.for %i = 0 to 3 {
    BODY
    %depth = func.call @depth() : () -> index
    memref.store %depth, %depths[%i] : memref<3xindex>
  }
  return
}
"""
LOOP_BODIES = """
    %cast = memref.cast %m : memref<4xi32> to memref<*xi32>
    %returned = func.call @same(%cast) : (memref<*xi32>) -> memref<*xi32>
    %reshaped = memref.reshape %m(%shape) : (memref<4xi32>, memref<?xindex>) -> memref<*xi32>
    %far = memref.memory_space_cast %reshaped : memref<*xi32> to memref<*xi32, 1>
    memref.copy %u, %returned : memref<*xi32> to memref<*xi32>
    %odd = memref.subview %m[0] [2] [2] : memref<4xi32> to !odd
    memref.copy %odd, %odd : !odd to !odd
    %chosen = scf.if %p -> memref<*xi32> {
      %inner = memref.cast %odd : !odd to memref<*xi32>
      scf.yield %inner : memref<*xi32>
    } else {
      scf.yield %u : memref<*xi32>
    }
    %size = memref.alloca_scope -> index {
      %scratch = memref.alloca(%n) : memref<?xf64>
      scf.if %p {
        %more = memref.alloca(%n) : memref<?xf64>
        memref.copy %scratch, %more : memref<?xf64> to memref<?xf64>
      }
      %rank = memref.rank %chosen : memref<*xi32>
      memref.alloca_scope.return %rank : index
    }
"""


@pytest.mark.parametrize("first", ["", "finalize-memref-to-llvm,convert-func-to-llvm,"])
def test_the_stack_does_not_grow_in_a_loop(first):
    ir = STACK_PROBE.replace("BODY", LOOP_BODIES)
    depths = run(ir, [0] * 4, [2, 2], 10, True, [0] * 3, pipeline=f"lower-affine,{first}{REST}", opt_level=0).args[-1]
    assert len(set(depths)) == 1


@pytest.mark.parametrize("first", ["", "finalize-memref-to-llvm,", "convert-scf-to-cf,convert-cf-to-llvm,"])
def test_unranked_memrefs_from_earlier_passes_stay_intact_on_a_small_stack(first):
    ir = """func.func @main(%m: memref<9xi8>, %n: index) -> index {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c7 = arith.constant 7 : index
      %whole = memref.cast %m : memref<9xi8> to memref<*xi8>
      %total = memref.alloca_scope -> index {
        %r:3 = scf.for %i = %c0 to %n step %c1 iter_args(%older = %whole, %old = %whole, %sum = %c0)
            -> (memref<*xi8>, memref<*xi8>, index) {
          %length = arith.remui %i, %c7 : index
          %part = memref.subview %m[0] [%length] [1] : memref<9xi8> to memref<?xi8, strided<[1]>>
          %new = memref.cast %part : memref<?xi8, strided<[1]>> to memref<*xi8>
          %a = memref.dim %older, %c0 : memref<*xi8>
          %b = memref.dim %old, %c0 : memref<*xi8>
          %product = arith.muli %a, %b : index
          %next = arith.addi %sum, %product : index
          scf.yield %old, %new, %next : memref<*xi8>, memref<*xi8>, index
        }
        memref.alloca_scope.return %r#2 : index
      }
      return %total : index
    }"""
    trips = 2_000_000
    lengths = np.concatenate([[9, 9], np.arange(trips - 1) % 7])
    for level in (0, 2):
        assert run(ir, [0] * 9, trips, pipeline=first + REST, opt_level=level).results == [lengths[:-1] @ lengths[1:]]


def test_a_static_alloca_stays_in_the_entry_block():
    ir = """func.func @f(%m: memref<4xf32, strided<[2]>>) {
      memref.copy %m, %m : memref<4xf32, strided<[2]>> to memref<4xf32, strided<[2]>>
      %a = memref.alloca() : memref<8xf32>
      return
    }"""
    lowered = transform(ir, "finalize-memref-to-llvm")
    assert lowered.index("llvm.alloca") < lowered.index("llvm.br")


def test_only_forward_layouts_promise_no_unsigned_wrap():
    ir = """func.func @f(%a: memref<?xf32>, %b: memref<?xf32, strided<[?]>>, %i: index) {
      %x = memref.load %a[%i] : memref<?xf32>
      memref.store %x, %b[%i] : memref<?xf32, strided<[?]>>
      memref.prefetch %a[%i], read, locality<0>, data : memref<?xf32>
      return
    }"""
    steps = [line for line in transform(ir, "convert-to-llvm").splitlines() if "getelementptr" in line]
    assert [("inbounds" in step, "nuw" in step) for step in steps] == [(True, True), (True, False), (False, False)]
