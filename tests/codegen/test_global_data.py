import gc

import numpy as np
import pytest
from tests.support import EXPLICIT, fails, lower, needs, respond, run, upstream

from lowerdeck.ir.interning import TRANSIENT
from lowerdeck_api import Limits

SIZE = 2000
NUMBERS = np.random.default_rng(0).integers(-100, 100, SIZE).tolist()
ROW = f"memref<{SIZE}xi32>"


def program(body, *, name="g", kind="constant", extra="", result="i32"):
    return f"""
    memref.global "private" {kind} @{name} : {ROW} = dense<{NUMBERS}> {extra}
    func.func @main(%i: index) -> {result} {{
      %m = memref.get_global @{name} : {ROW}
      {body}
    }}"""


LOAD = f"%x = memref.load %m[%i] : {ROW}  return %x : i32"
INCREMENT = f"%y = memref.load %m[%i] : {ROW}  %z = arith.addi %y, %y : i32\n memref.store %z, %m[%i] : {ROW}\n {LOAD}"


@pytest.mark.parametrize("type", ["i1", "i4", "i8", "i24", "i40", "i64", "i100", "index", "f16", "bf16", "f32", "f64"])
def test_a_large_global_holds_its_elements(type):
    numbers = [n % 2 if type == "i1" else n % 8 - 4 if type == "i4" else n / 2 if "f" in type else n for n in NUMBERS]
    table = f"memref<2x1000x{type}>"
    ir = f"""
    memref.global constant @g : {table} = dense<{[numbers[:1000], numbers[1000:]]}>
    func.func @main() -> {table} {{
      %m = memref.get_global @g : {table}
      return %m : {table}
    }}"""
    assert run(ir).results == [[numbers[:1000], numbers[1000:]]]


@pytest.mark.parametrize("size", [0, 1, 3, SIZE])
@pytest.mark.parametrize("is_splat", [False, True])
def test_a_global_may_be_complex(size, is_splat):
    type, count = f"memref<{f'{size}x' * bool(size)}complex<f32>>", size or 1
    pairs = [(1.5, -2.0)] * count if is_splat else [(float(i), -0.5) for i in range(count)]
    ir = f"""
    memref.global @g : {type} = dense<{pairs[0] if is_splat or not size else pairs}>
    func.func @main() -> f32 {{
      %m = memref.get_global @g : {type}
      %address = memref.extract_aligned_pointer_as_index %m : {type} -> index
      %number = arith.index_cast %address : index to i64
      %p = llvm.inttoptr %number : i64 to !llvm.ptr
      %last = llvm.getelementptr %p[{2 * count - 2}] : (!llvm.ptr) -> !llvm.ptr, f32
      %x = llvm.load %last : !llvm.ptr -> f32
      return %x : f32
    }}"""
    assert run(ir).results == [pairs[-1][0]]


def test_an_index_table_follows_the_index_width():
    ir = program(LOAD).replace("i32", "index")
    pipeline = "convert-to-llvm{index-bitwidth=32}"
    assert run(ir, SIZE - 1, pipeline=pipeline).results == NUMBERS[-1:]


def test_a_variable_is_writable_and_starts_afresh_in_each_run():
    for _ in range(2):
        assert run(program(INCREMENT, kind=""), 7).results == [2 * NUMBERS[7]]


def test_a_constant_is_read_only():
    assert fails(program(INCREMENT), execute={"args": [7]}, target={"opt_level": 0}).code == "segfault"


@pytest.mark.parametrize("name", ["memcpy", "printF32", "lowerdeck.entry", '"a b\\22"'])
def test_a_global_may_have_any_name(name):
    assert run(program(LOAD, name=name), 5).results == [NUMBERS[5]]


@pytest.mark.parametrize("alignment", [64, 4096, 16384])
def test_alignment_is_kept(alignment):
    body = f"%p = memref.extract_aligned_pointer_as_index %m : {ROW} -> index  return %p : index"
    ir = program(body, extra=f"{{alignment = {alignment}}}", result="index")
    other = f"memref.global constant @first : memref<{SIZE}xi8> = dense<{NUMBERS}>"
    assert run(other + ir, 0).results[0] % alignment == 0


def test_checks_know_the_extent():
    assert lower(program(LOAD), execute={"args": [SIZE - 1], "checks": True}).execution.results == NUMBERS[-1:]
    assert fails(program(LOAD), execute={"args": [SIZE], "checks": True}).code == "out_of_bounds"


def test_an_alias_may_name_a_large_global():
    ir = f"""
    llvm.mlir.global internal @g(dense<{NUMBERS}> : tensor<{SIZE}xi64>) : !llvm.array<{SIZE} x i16>
    llvm.mlir.alias internal @other : i16 {{ %p = llvm.mlir.addressof @g : !llvm.ptr  llvm.return %p : !llvm.ptr }}
    llvm.func @main() -> i16 {{
      %p = llvm.mlir.addressof @other : !llvm.ptr
      %q = llvm.getelementptr %p[9] : (!llvm.ptr) -> !llvm.ptr, i16
      %x = llvm.load %q : !llvm.ptr -> i16
      llvm.return %x : i16
    }}"""
    assert run(ir).results == [NUMBERS[9]]


@needs("lli-22")
def test_every_text_holds_the_whole_constant():
    response = lower(program(LOAD), EXPLICIT, emit=["llvm_ir", "line_map", "optimized_llvm_ir", "assembly"])
    assert len(response.line_map) == response.llvm_ir.count("\n")
    assert f".size\t.Lg, {4 * SIZE}" in response.assembly
    driver = f"""
    define i32 @start() {{
      %x = call i32 @main(i64 {SIZE - 1})
      %wrong = icmp ne i32 %x, {NUMBERS[-1]}
      %code = zext i1 %wrong to i32
      ret i32 %code
    }}"""
    for text in (response.llvm_ir, response.optimized_llvm_ir):
        assert upstream("lli-22", "--entry-function=start", text=text + driver) == ""


def test_a_big_endian_module_gets_numbers_not_bytes():
    ir = f'module attributes {{llvm.data_layout = "E-i64:64"}} {{ {program(LOAD)} }}'
    assert f"[{SIZE} x i32] [i32 {NUMBERS[0]}, " in lower(ir).llvm_ir


def test_a_kernel_reads_a_large_constant():
    ir = f"""
    module attributes {{gpu.container_module}} {{
      gpu.module @kernels {{
        memref.global "private" constant @g : {ROW} = dense<{NUMBERS}>
        gpu.func @read(%i: index, %out: memref<i32>) kernel {{
          %m = memref.get_global @g : {ROW}
          %x = memref.load %m[%i] : {ROW}
          memref.store %x, %out[] : memref<i32>
          gpu.return
        }}
      }}
      func.func @main(%i: index, %out: memref<i32>) {{
        %1 = arith.constant 1 : index
        gpu.launch_func @kernels::@read blocks in (%1, %1, %1) threads in (%1, %1, %1)
          args(%i : index, %out : memref<i32>)
        return
      }}
    }}"""
    response = lower(ir, emit=["device_code"], execute={"args": [SIZE - 1, 0]})
    assert response.execution.args[1] == NUMBERS[-1]
    first = ", ".join(map(str, np.int32(NUMBERS[:4]).tobytes()))
    assert f"g[{4 * SIZE}] = {{{first}" in response.device_code[0].text


def test_each_further_use_of_a_resource_counts_towards_the_limit():
    def uses(count):
        lines = [f"memref.global @g{i} : {ROW} = dense_resource<w>\n" for i in range(count)]
        blob = np.int32([4, *NUMBERS]).tobytes().hex()
        return "".join(lines) + f'{{-# dialect_resources: {{ builtin: {{ w: "0x{blob}" }} }} #-}}'

    limits = Limits(constant_elements=SIZE)
    assert respond(uses(2), limits=limits).status == "ok"
    assert fails(uses(3), limits=limits).code == "limit_exceeded"


def test_a_job_leaves_no_large_constant_behind():
    run(program(LOAD, extra=f"{{x.copy = [dense<{NUMBERS}> : tensor<{SIZE}xi8>]}}"), 0)
    gc.collect()
    assert not TRANSIENT
