"""How the transforms and the host's conversions treat kernels."""

import re

import pytest

from reports.programs import TRANSFORMS, launching, numbers
from support import fails, lower, run, transform


def test_a_kernel_keeps_its_own_address_of_a_global():
    read = "%{0} = memref.get_global @table : memref<2xi32>\n%{0}1 = memref.load %{0}[%c1] : memref<2xi32>\n"
    ir = launching(
        read.format("inner") + "memref.store %inner1, %out[%c1] : memref<8xi32>",
        prelude="memref.global constant @table : memref<2xi32> = dense<[3, 8]>",
        host=read.format("outer") + "memref.store %outer1, %out[%c0] : memref<8xi32>",
    )
    merged = transform(ir, TRANSFORMS)
    assert "memref.get_global" in merged.partition("gpu.launch")[2]
    assert numbers(run(merged).stdout)[:2] == [8, 8]


def test_exchanges_between_threads_are_neither_merged_nor_hoisted():
    prelude = """func.func private @total(%x: i32) -> i32 {
      %sum = gpu.subgroup_reduce add %x : (i32) -> i32
      return %sum : i32
    }"""
    shared = "memref<4xi32, #gpu.address_space<workgroup>>"
    body = f"""
    %one = arith.constant 1 : i32
    %everyone = func.call @total(%one) : (i32) -> i32
    %trips = arith.minui %tx, %c1 : index
    %others = scf.for %i = %c0 to %trips step %c1 iter_args(%last = %zero) -> i32 {{
      %here = func.call @total(%one) : (i32) -> i32
      scf.yield %here : i32
    }}
    memref.store %everyone, %slots[%tx] : {shared}
    gpu.barrier
    %before = memref.load %slots[%c1] : {shared}
    gpu.barrier
    memref.store %others, %slots[%tx] : {shared}
    gpu.barrier
    %after = memref.load %slots[%c1] : {shared}
    %product = arith.muli %before, %after : i32
    %sum = arith.addi %product, %others : i32
    memref.store %sum, %out[%tx] : memref<8xi32>"""
    ir = launching(body, threads=4, prelude=prelude, attributions=f"workgroup(%slots: {shared})")
    assert numbers(run(transform(ir, TRANSFORMS)).stdout)[:4] == [12, 15, 15, 15]


@pytest.mark.parametrize(
    ("type", "value", "image"),
    [
        ("3xi24", "[1, -2, 3]", [1, 0, 0, 0, 254, 255, 255, 0, 3]),
        ("2xi40", "6", [6, 0, 0, 0, 0, 0, 0, 0, 6]),
        ("i4", "-3", [13]),
        ("f16", "1.5", [0, 62]),
        ("bf16", "1.5", [192, 63]),
    ],
)
def test_the_bytes_of_a_global_in_ptx_lie_where_loads_look(type, value, image):
    ir = f"""gpu.module @device {{
      memref.global @table : memref<{type}> = dense<{value}>
      gpu.func @idle() kernel {{ gpu.return }}
    }}"""
    ptx = lower(ir, emit=["device_code"]).device_code[0].text
    assert numbers(re.search(r"\.b8 table\[\d+\] = \{(.*)\}", ptx)[1]) == image


def test_a_global_of_odd_integers_in_a_kernel():
    body = """
    %table = memref.get_global @table : memref<2x2xi24>
    %entry = memref.load %table[%c1, %tx] : memref<2x2xi24>
    %wide = arith.extsi %entry : i24 to i32
    memref.store %wide, %out[%tx] : memref<8xi32>"""
    prelude = "memref.global constant @table : memref<2x2xi24> = dense<[[1, 2], [-3, 70000]]>"
    assert numbers(run(launching(body, threads=2, prelude=prelude)).stdout)[:2] == [-3, 70000]
    too_wide = "gpu.module @device { memref.global @table : memref<2xi130> = dense<1> }"
    assert fails(too_wide).code == "unsupported_type"


def test_a_large_stack_buffer_in_a_loop_compiles_for_amd():
    ir = """gpu.module @device [#rocdl.target<chip = "gfx90a">] {
      gpu.func @echo(%out: memref<8xi32>, %from: index, %to: index, %x: i32) kernel {
        scf.for %i = %from to %to step %from {
          %scratch = memref.alloca() : memref<2000xi32>
          memref.store %x, %scratch[%i] : memref<2000xi32>
          %y = memref.load %scratch[%from] : memref<2000xi32>
          memref.store %y, %out[%i] : memref<8xi32>
        }
        gpu.return
      }
    }"""
    assert "s_endpgm" in lower(ir, emit=["device_code"]).device_code[0].text


BY_VALUE = """!pair = !llvm.struct<(i32, i64)>
module attributes {gpu.container_module} {
  gpu.module @device {
    llvm.func @show(%pair: !llvm.ptr {llvm.byval = !pair}) attributes {gpu.kernel, nvvm.kernel} {
      %loaded = llvm.load %pair : !llvm.ptr -> !pair
      %second = llvm.extractvalue %loaded[1] : !pair
      gpu.printf "%lld", %second : i64
      llvm.return
    }
  }
  func.func @main(%x: i64) {
    %c1 = arith.constant 1 : index
    %null = llvm.mlir.zero : !llvm.ptr
    %zeros = llvm.mlir.zero : !pair
    %pair = llvm.insertvalue %x, %zeros[1] : !pair
    gpu.launch_func @device::@show blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%pair : !pair)
    return
  }
}"""


def test_a_launch_passes_the_value_for_a_parameter_by_value():
    assert run(BY_VALUE, 2**40).stdout == str(2**40)
    assert "struct<(i32, i64)>" in fails(BY_VALUE.replace("args(%pair : !pair)", "args(%null : !llvm.ptr)")).message
