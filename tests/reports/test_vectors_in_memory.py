"""Vector accesses to memory that is not aligned or laid out as a plain allocation is."""

import pytest

from reports.programs import launching, numbers
from support import lower, run


@pytest.mark.parametrize("opt_level", [0, 2])
def test_a_memref_of_vectors_may_start_at_any_scalar(opt_level):
    ir = """
    func.func @double(%rows: memref<2xvector<4xi32>>) attributes {no_inline} {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %pad = arith.constant dense<0> : vector<4xi32>
      %first = memref.load %rows[%c0] : memref<2xvector<4xi32>>
      %twice = arith.addi %first, %first : vector<4xi32>
      memref.store %twice, %rows[%c0] : memref<2xvector<4xi32>>
      %both = vector.transfer_read %rows[%c0], %pad : memref<2xvector<4xi32>>, vector<2x4xi32>
      %again = arith.addi %both, %both : vector<2x4xi32>
      vector.transfer_write %again, %rows[%c0] : vector<2x4xi32>, memref<2xvector<4xi32>>
      %head = memref.subview %rows[0] [1] [1] : memref<2xvector<4xi32>> to memref<vector<4xi32>, strided<[]>>
      %spare = memref.alloca() : memref<vector<4xi32>>
      memref.copy %head, %spare : memref<vector<4xi32>, strided<[]>> to memref<vector<4xi32>>
      %copied = memref.load %spare[] : memref<vector<4xi32>>
      vector.print %copied : vector<4xi32>
      return
    }
    func.func @main(%shift: index) {
      %c0 = arith.constant 0 : index
      %bytes = memref.alloc() {alignment = 64} : memref<64xi8>
      %grid = memref.view %bytes[%shift][] : memref<64xi8> to memref<2x4xi32>
      %start = arith.constant dense<[[1, 2, 3, 4], [5, 6, 7, 8]]> : vector<2x4xi32>
      vector.store %start, %grid[%c0, %c0] : memref<2x4xi32>, vector<2x4xi32>
      %rows = vector.type_cast %grid : memref<2x4xi32> to memref<2xvector<4xi32>>
      call @double(%rows) : (memref<2xvector<4xi32>>) -> ()
      %end = vector.load %grid[%c0, %c0] : memref<2x4xi32>, vector<2x4xi32>
      vector.print %end : vector<2x4xi32>
      return
    }"""
    stdout = run(ir, 4, opt_level=opt_level, cpu="x86-64").stdout
    assert numbers(stdout) == [4, 8, 12, 16, 4, 8, 12, 16, 10, 12, 14, 16]


def test_a_kernel_still_loads_a_vector_element_whole():
    ir = """gpu.module @device {
      gpu.func @move(%from: memref<vector<4xf32>>, %to: memref<vector<4xf32>>) kernel {
        %row = memref.load %from[] : memref<vector<4xf32>>
        memref.store %row, %to[] : memref<vector<4xf32>>
        gpu.return
      }
    }"""
    assert lower(ir, emit=["device_code"]).device_code[0].text.count("ld.global") == 1


@pytest.mark.parametrize("space", ["1", "#gpu.address_space<workgroup>", "#gpu.address_space<private>"])
def test_compress_and_expand_in_any_memory_space(space):
    type, lanes = f"memref<4xi32, {space}>", "vector<4xi1>, vector<4xi32>"
    allocate = "alloc" if space == "1" else "alloca"
    body = f"""
    %buffer = memref.{allocate}() : {type}
    %odd = arith.constant dense<[false, true, false, true]> : vector<4xi1>
    %even = arith.constant dense<[true, false, true, false]> : vector<4xi1>
    %row = arith.constant dense<[1, 2, 3, 4]> : vector<4xi32>
    %rest = arith.constant dense<9> : vector<4xi32>
    vector.compressstore %buffer[%c1], %odd, %row : {type}, {lanes}
    %spread = vector.expandload %buffer[%c1], %even, %rest : {type}, {lanes} into vector<4xi32>
    vector.store %spread, %out[%c0] : memref<8xi32>, vector<4xi32>"""
    assert numbers(run(launching(body)).stdout)[:4] == [2, 9, 4, 9]


def test_an_aligned_masked_access_in_a_kernel():
    lanes = "memref<8xi32>, vector<4xi1>, vector<4xi32>"
    body = f"""
    %c4 = arith.constant 4 : index
    %some = vector.constant_mask [3] : vector<4xi1>
    %rest = arith.constant dense<5> : vector<4xi32>
    %row = vector.maskedload %out[%c0], %some, %rest {{alignment = 16}} : {lanes} into vector<4xi32>
    vector.maskedstore %out[%c0], %some, %rest {{alignment = 16}} : {lanes}
    vector.store %row, %out[%c4] : memref<8xi32>, vector<4xi32>"""
    assert numbers(run(launching(body)).stdout) == [5, 5, 5, 0, 0, 0, 0, 5]
