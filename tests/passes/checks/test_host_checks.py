"""Each diagnostic code on the host, with its values and notes; and similar programs that are correct."""

import pytest

from passes.checks.checking import assert_clean, checked, host, mark, reports

M, ROW, ANY = "memref<?x?xi32>", "memref<?xi32>", "memref<?x?xi32, strided<[?, ?], offset: ?>>"
GRID = [[1, 2, 3], [4, 5, 6]]
LANES = "%lanes = arith.constant dense<7> : vector<4xi32>\n"
NEW = "%b = memref.alloc() : memref<4xi32> // made\n"
FREE = "memref.dealloc %b : memref<4xi32> // freed\n"

# Each has %m, which is GRID, and %r, which has 3 elements.
FAULTS = {
    "load": (f"%x = memref.load %m[%c0, %c3] : {M}", "out_of_bounds", "index 3 is outside dimension 1 of size 3"),
    "affine": (
        f"affine.store %one, %m[%c0 - 1, 0] : {M}",
        "out_of_bounds",
        "index -1 is outside dimension 0 of size 2",
    ),
    "through a view": (
        f"""%w = memref.subview %m[0, 0] [1, 2] [1, 1] : {M} to memref<1x2xi32, strided<[?, 1]>>
        %x = memref.load %w[%c0, %c2] : memref<1x2xi32, strided<[?, 1]>>""",
        "out_of_bounds",
        "index 2 is outside dimension 1 of size 2",
    ),
    "subview": (
        f"%w = memref.subview %r[%c1] [2] [2] : {ROW} to memref<2xi32, strided<[2], offset: ?>>",
        "out_of_bounds",
        "the subview runs from index 1 to 3, which is outside dimension 0 of size 3",
    ),
    "reinterpreted": (
        f"""%w = memref.reinterpret_cast %r to offset: [0], sizes: [8], strides: [1] : {ROW} to memref<8xi32>
        memref.store %one, %w[%c3] : memref<8xi32>""",
        "out_of_bounds",
        "this writes 4 bytes at offset 12 of an argument of 12 bytes",
    ),
    "vector": (
        f"%x = vector.load %m[%c0, %c0] : {M}, vector<4xi32>",
        "out_of_bounds",
        "index 3 is outside dimension 1 of size 3",
    ),
    "masked": (
        f"""{LANES}%k = vector.create_mask %c3 : vector<4xi1>
        vector.maskedstore %r[%c1], %k, %lanes : {ROW}, vector<4xi1>, vector<4xi32>""",
        "out_of_bounds",
        "index 3 is outside dimension 0 of size 3",
    ),
    "gather": (
        f"""{LANES}%k = vector.create_mask %c1 : vector<4xi1>
        %x = vector.gather %r[%c1][%lanes], %k, %lanes // here
            : {ROW}, vector<4xi32>, vector<4xi1>, vector<4xi32> into vector<4xi32>""",
        "out_of_bounds",
        "index 8 is outside dimension 0 of size 3",
    ),
    "promised transfer": (
        f"%x = vector.transfer_read %m[%c0, %c0], %one {{in_bounds = [true, false]}} : {M}, vector<3x8xi32>",
        "out_of_bounds",
        "index 2 is outside dimension 0 of size 2",
    ),
    "cast size": (
        f"%w = memref.cast %m : {M} to memref<2x4xi32>",
        "bad_cast",
        "dimension 1 has size 3, and is cast to size 4",
    ),
    "cast rank": (
        f"%u = memref.cast %m : {M} to memref<*xi32>\n%w = memref.cast %u : memref<*xi32> to {ROW}",
        "bad_cast",
        "the memref has rank 2, and is cast to rank 1",
    ),
    "cast stride": (
        f"""%t = memref.subview %m[%c0, %c0] [%c2, %c2] [%c1, %c1] : {M} to {ANY}
        %w = memref.cast %t : {ANY} to {M}""",
        "bad_cast",
        "dimension 0 has stride 3, and is cast to stride 2",
    ),
    "copy": (
        f"%b = memref.alloca(%c4) : {ROW}\nmemref.copy %r, %b : {ROW} to {ROW}",
        "shape_mismatch",
        "dimension 0 of operand 0 has size 3, but dimension 0 of operand 1 has size 4",
    ),
    "matmul": (
        f"linalg.matmul ins(%m, %m : {M}, {M}) outs(%m : {M})",
        "shape_mismatch",
        "dimension 1 of operand 0 has size 3, but dimension 0 of operand 1 has size 2",
    ),
    "convolution": (
        f"linalg.conv_1d ins(%r, %r : {ROW}, {ROW}) outs(%r : {ROW})",
        "shape_mismatch",
        "the loops reach index 4 in dimension 0 of operand 0, which has size 3",
    ),
    "expand": (
        f"%w = memref.expand_shape %r [[0, 1]] output_shape [%c2, 2] : {ROW} into memref<?x2xi32>",
        "shape_mismatch",
        "dimension 0 has size 3, and is split into sizes whose product is 4",
    ),
    "division": (
        "%z = arith.subi %one, %one : i32\n%q = arith.remsi %two, %z : i32",
        "division_by_zero",
        "2 is divided by zero",
    ),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_has_its_values(case):
    body, code, message = FAULTS[case]
    assert reports(host(f"{body} // here", f"%m: {M}, %r: {ROW}"), GRID, [1, 2, 3], opt_level=0) == (
        code,
        message,
        ["here"],
    )


_PRINTER = "func.func private @printMemrefI32(memref<*xi32>)"
_ESCAPING = """func.func @local() -> memref<4xi32> {
  %b = memref.alloca() : memref<4xi32> // made
  return %b : memref<4xi32> // freed
}"""
LIFETIMES = {
    "read after free": (
        f"{NEW}{FREE}%other = memref.alloc() : memref<4xi32>\n%x = memref.load %b[%c0] : memref<4xi32>",
        ("use_after_free", "this reads a buffer of 16 bytes after it was freed", ["here", "freed", "made"]),
    ),
    "print after free": (
        f"{NEW}%u = memref.cast %b : memref<4xi32> to memref<*xi32>\n"
        f"{FREE}call @printMemrefI32(%u) : (memref<*xi32>) -> ()",
        ("use_after_free", "this reads a buffer of 16 bytes after it was freed", ["here", "freed", "made"]),
    ),
    "write after return": (
        "%b = call @local() : () -> memref<4xi32>\nmemref.store %one, %b[%c0] : memref<4xi32>",
        (
            "use_after_free",
            "this writes a stack buffer of 16 bytes after its function has returned",
            ["here", "freed", "made"],
        ),
    ),
    "into the padding of an aligned buffer": (
        """%b = memref.alloc() {alignment = 64} : memref<16xi8> // made
        %w = memref.view %b[%c8][] : memref<16xi8> to memref<4xi32>
        memref.store %one, %w[%c3] : memref<4xi32>""",
        ("out_of_bounds", "this writes 4 bytes at offset 20 of a buffer of 16 bytes", ["here", "made"]),
    ),
    "free twice": (
        f"{NEW}{FREE}memref.dealloc %b : memref<4xi32>",
        ("double_free", "this frees a buffer of 16 bytes that is already freed", ["here", "freed", "made"]),
    ),
    "free the stack": (
        "%b = memref.alloca() : memref<4xi32> // made\nmemref.dealloc %b : memref<4xi32>",
        ("invalid_free", "this cannot free a stack buffer of 16 bytes", ["here", "made"]),
    ),
    "unset after a copy": (
        f"""{NEW}memref.store %one, %b[%c0] : memref<4xi32>
        %a = memref.alloca() : memref<4xi32> // copy
        linalg.copy ins(%b : memref<4xi32>) outs(%a : memref<4xi32>)
        %x = memref.load %a[%c0] : memref<4xi32>
        %y = memref.load %a[%c1] : memref<4xi32>""",
        (
            "uninitialized_read",
            "this reads memory that was never set, at byte 4 of a stack buffer of 16 bytes",
            ["here", "copy"],
        ),
    ),
    "unset accumulator": (
        f"""{NEW}linalg.fill ins(%one : i32) outs(%b : memref<4xi32>)
        %sum = memref.alloc() : memref<i32> // sum
        linalg.dot ins(%b, %b : memref<4xi32>, memref<4xi32>) outs(%sum : memref<i32>)""",
        (
            "uninitialized_read",
            "this reads memory that was never set, at byte 0 of a buffer of 4 bytes",
            ["here", "sum"],
        ),
    ),
}


@pytest.mark.parametrize("case", LIFETIMES)
def test_a_fault_names_the_other_places(case):
    body, due = LIFETIMES[case]
    assert reports(host(f"{body} // here", before=f"{_PRINTER}\n{_ESCAPING}"), opt_level=2) == due


def test_a_returned_buffer_must_be_live():
    ir = host(f"{NEW}{FREE}return %b : memref<4xi32>", results="memref<4xi32>")
    assert reports(ir) == (
        "use_after_free",
        "the entry returns a buffer of 16 bytes after it was freed",
        ["freed", "made"],
    )


def test_leaks_are_counted_by_line_and_results_are_none():
    ir = host(
        f"""scf.for %i = %c0 to %c3 step %c1 {{\n{NEW}}}
        %kept = memref.alloc() {{alignment = 64}} : memref<2xi32>
        linalg.fill ins(%two : i32) outs(%kept : memref<2xi32>)
        %u = memref.cast %kept : memref<2xi32> to memref<*xi32>
        return %u : memref<*xi32>""",
        results="memref<*xi32>",
    )
    response = checked(ir)
    (leak,) = response.diagnostics
    assert (response.status, response.execution.results) == ("ok", [[2, 2]])
    assert (leak.severity, leak.code, mark(ir, leak.line)) == ("warning", "leak", "made")
    assert leak.message == "3 buffers of 48 bytes in all are allocated here and never freed"


def test_what_only_looks_wrong_is_clean():
    ir = host(
        f"""{LANES}%k = vector.create_mask %c2 : vector<4xi1>
        vector.maskedstore %r[%c1], %k, %lanes : {ROW}, vector<4xi1>, vector<4xi32>
        %sparse = arith.constant dense<[false, true, false, true]> : vector<4xi1>
        vector.compressstore %r[%c1], %sparse, %lanes : {ROW}, vector<4xi1>, vector<4xi32>
        %padded = vector.transfer_read %m[%c1, %c1], %one : {M}, vector<4x4xi32>
        %masked = vector.mask %k {{ vector.transfer_read %r[%c0], %one {{in_bounds = [true]}} : {ROW}, vector<4xi32> }}
            : vector<4xi1> -> vector<4xi32>
        %empty = memref.subview %r[%c3] [%c0] [1] : {ROW} to memref<?xi32, strided<[1], offset: ?>>
        {NEW}memref.store %two, %b[%c0] : memref<4xi32>
        %grown = memref.realloc %b : memref<4xi32> to memref<8xi32>
        %address = memref.extract_aligned_pointer_as_index %grown : memref<8xi32> -> index
        %bits = arith.index_cast %address : index to i64
        %p = llvm.inttoptr %bits : i64 to !llvm.ptr
        %second = llvm.getelementptr %p[1] : (!llvm.ptr) -> !llvm.ptr, i32
        llvm.store %one, %second : i32, !llvm.ptr
        %both = vector.load %grown[%c0] : memref<8xi32>, vector<2xi32>
        memref.dealloc %grown : memref<8xi32>
        %many = arith.constant 200000 : index
        scf.for %i = %c0 to %many step %c1 {{
          %scratch = memref.alloc(%c64) : memref<?xi8>
          memref.dealloc %scratch : memref<?xi8>
        }}
        return %both : vector<2xi32>""",
        f"%m: {M}, %r: {ROW}",
        "vector<2xi32>",
    )
    execution = assert_clean(ir, GRID, [1, 2, 3])
    assert (execution.results, execution.args[1]) == ([[2, 1]], [1, 7, 7])


@pytest.mark.parametrize("index", [-1, 1, 2])
@pytest.mark.parametrize("type", ["memref<2x?xi32>", "memref<*xi32>"])
def test_a_dimension_must_exist(type, index):
    body = f"%u = memref.cast %m : {M} to {type}\n%n = memref.dim %u, %i : {type} // here\nreturn %n : index"
    ir = host(body, f"%m: {M}, %i: index", "index")
    if index == 1:
        assert assert_clean(ir, GRID, index, opt_level=0).results == [3]
    else:
        due = "out_of_bounds", f"there is no dimension {index} in a memref of rank 2", ["here"]
        assert reports(ir, GRID, index, opt_level=0) == due


def test_a_constant_dimension_must_exist_even_if_its_size_is_unused():
    ir = host(f"%n = memref.dim %m, %c2 : {M} // here", f"%m: {M}")
    assert reports(ir, GRID, opt_level=0) == (
        "out_of_bounds",
        "there is no dimension 2 in a memref of rank 2",
        ["here"],
    )


_SET_FIRST = """func.func @set() {
  %g = memref.get_global @g : memref<4xi32>
  %seven = arith.constant 7 : i32
  affine.store %seven, %g[0] : memref<4xi32>
  return
}"""


@pytest.mark.parametrize("value", ["= uninitialized", ""])
def test_a_global_with_no_value_starts_unset(value):
    body = """call @set() : () -> ()
    %g = memref.get_global @g : memref<4xi32>
    %x = memref.load %g[%i] : memref<4xi32> // here
    return %x : i32"""
    ir = host(body, "%i: index", "i32", f'memref.global "private" @g : memref<4xi32> {value} // made\n{_SET_FIRST}')
    message = "this reads memory that was never set, at byte 4 of a global of 16 bytes"
    assert reports(ir, 1) == ("uninitialized_read", message, ["here", "made"])
    assert assert_clean(ir, 0).results == [7]


def test_an_llvm_global_is_unset_unless_it_has_a_value():
    body = "%p = llvm.mlir.addressof @g : !llvm.ptr\n%x = llvm.load %p : !llvm.ptr -> i32 // here"
    assert reports(host(body, before="llvm.mlir.global internal @g() : i32 // made"))[2] == ["here", "made"]
    assert_clean(host(body, before="llvm.mlir.global internal @g(0 : i32) : i32"))


def _scope(yielded):
    return f"""%outer = memref.alloca(%c4) : {ROW}
    memref.store %one, %outer[%c0] : {ROW}
    %kept = memref.alloca_scope -> {ROW} {{ // scope
      %inner = memref.alloca(%c4) : {ROW} // made
      memref.alloca_scope {{
        %innermost = memref.alloca() : memref<i32>
        memref.store %one, %innermost[] : memref<i32>
      }}
      memref.store %one, %inner[%c0] : {ROW}
      memref.alloca_scope.return {yielded} : {ROW}
    }}
    %x = memref.load %kept[%c0] : {ROW} // here
    """


@pytest.mark.parametrize("around", ["{}", "scf.for %i = %c0 to %c3 step %c1 {{\n{}}}"])
@pytest.mark.parametrize("opt_level", [0, 2])
def test_a_stack_buffer_ends_with_its_scope(around, opt_level):
    message = "this reads a stack buffer of 16 bytes after its scope has ended"
    due = "use_after_free", message, ["here", "scope", "made"]
    assert reports(host(around.format(_scope("%inner"))), opt_level=opt_level) == due
    assert_clean(host(around.format(_scope("%outer"))), opt_level=opt_level)


def test_a_stack_buffer_of_a_later_block_ends_with_its_function():
    before = f"""func.func @local(%n: index) -> {ROW} {{
      cf.br ^later
    ^later:
      %b = memref.alloca(%n) : {ROW} // made
      return %b : {ROW} // freed
    }}"""
    ir = host(f"%b = call @local(%c4) : (index) -> {ROW}\nmemref.store %one, %b[%c0] : {ROW} // here", before=before)
    message = "this writes a stack buffer of 16 bytes after its function has returned"
    assert reports(ir) == ("use_after_free", message, ["here", "freed", "made"])


def test_the_region_of_an_atomic_gets_no_check():
    body = f"""%old = memref.generic_atomic_rmw %r[%c0] : {ROW} {{
    ^bb0(%current: i32):
      %n = memref.dim %r, %i : {ROW}
      %size = arith.index_cast %n : index to i32
      memref.atomic_yield %size : i32
    }}"""
    assert assert_clean(host(body, f"%r: {ROW}, %i: index"), [0, 0], 0, opt_level=0).args[0] == [2, 0]


def test_an_element_that_one_op_moves_may_outlive_its_buffer():
    ir = """func.func private @make(%x: tensor<2xi32>) -> tensor<1xi32> attributes {no_inline} {
      %r = stablehlo.slice %x [1:2] : (tensor<2xi32>) -> tensor<1xi32>
      %s = stablehlo.add %r, %r : tensor<1xi32>
      return %s : tensor<1xi32>
    }
    func.func @main(%x: tensor<2xi32>) -> tensor<i32> {
      %made = call @make(%x) : (tensor<2xi32>) -> tensor<1xi32>
      %r = stablehlo.reshape %made : (tensor<1xi32>) -> tensor<i32>
      return %r : tensor<i32>
    }"""
    assert assert_clean(ir, [3, 4]).results == [8]
