"""Vector code compiles for every family of processor, whatever the host, and an abort of LLVM names its function."""

import numpy as np
import pytest

from differential.vector_cases import generate
from lowerdeck.runtime.faults import Fault, codegen_error
from lowerdeck_api import Limits
from support import fails, lower, run

TARGETS = [*({"triple": "x86_64", "cpu": f"x86-64{level}"} for level in ("", "-v3", "-v4")), {"triple": "aarch64"}]
on_every_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.get("cpu", target["triple"]))


def lane_access(name, shape, element):
    type, row = f"vector<{shape}x{element}>", "1, " * shape.count("x")
    return f"""func.func @{name}(%x: {element}, %v: {type}, %i: index) -> ({type}, {element}) {{
      %r = vector.insert %x, %v[{row}%i] : {element} into {type}
      %old = vector.extract %v[{row}%i] : {element} from {type}
      return %r, %old : {type}, {element}
    }}\n"""


@on_every_target
@pytest.mark.parametrize("level", [0, 2])
def test_a_variable_lane_compiles(target, level):
    shapes, elements = ("1", "2x1", "2", "3", "17"), ("i1", "i4", "i8", "bf16")
    ir = "".join(lane_access(f"f{shape}{element}", shape, element) for shape in shapes for element in elements)
    ir += """llvm.func @direct(%x: i1, %v: vector<1xi1>, %i: i32) -> vector<1xi1> {
      %r = llvm.insertelement %x, %v[%i : i32] : vector<1xi1>
      llvm.return %r : vector<1xi1>
    }"""
    assert "direct:" in lower(ir, emit=["assembly"], target={**target, "opt_level": level}).assembly


def test_a_variable_lane_of_a_single_boolean():
    assert run(lane_access("main", "2x1", "i1"), True, [[False], [False]], 0).results == [[[False], [True]], False]


@on_every_target
def test_a_single_boolean_can_be_passed(target):
    type = "(i1, vector<2x1xi1>, index) -> (vector<2x1xi1>, i1)"
    ir = (
        lane_access("f", "2x1", "i1")
        + f"""func.func @main(%x: i1, %v: vector<2x1xi1>, %i: index) -> i1 {{
      %r:2 = call @f(%x, %v, %i) : {type}
      %again:2 = call @f(%r#1, %r#0, %i) : {type}
      return %again#1 : i1
    }}"""
    )
    assert "main:" in lower(ir, emit=["assembly"], target={**target, "opt_level": 0}).assembly
    assert run(ir, True, [[False], [False]], 0, opt_level=0).results == [True]


@on_every_target
def test_random_vector_programs_compile(target):
    seed = 300 + TARGETS.index(target)
    ir = generate(seed, portable=False, rounds=2).text
    assert "main:" in lower(ir, emit=["assembly"], target={**target, "opt_level": seed % 2 * 2}).assembly


@pytest.mark.parametrize("level", [0, 2])
def test_matrix_intrinsics(level):
    ir = """func.func @main(%m: memref<4x4xf32>, %b: vector<6xf32>) -> (vector<4xf32>, vector<6xf32>) {
      %index = memref.extract_aligned_pointer_as_index %m : memref<4x4xf32> -> index
      %address = arith.index_cast %index : index to i64
      %p = llvm.inttoptr %address : i64 to !llvm.ptr
      %four = arith.constant 4 : i64
      %a = llvm.intr.matrix.column.major.load %p, <stride = %four> {isVolatile = false, rows = 2 : i32,
        columns = 3 : i32} : vector<6xf32> from !llvm.ptr stride i64
      %c = llvm.intr.matrix.multiply %a, %b {lhs_rows = 2 : i32, lhs_columns = 3 : i32, rhs_columns = 2 : i32}
        : (vector<6xf32>, vector<6xf32>) -> vector<4xf32>
      %t = llvm.intr.matrix.transpose %a {rows = 2 : i32, columns = 3 : i32} : vector<6xf32> into vector<6xf32>
      llvm.intr.matrix.column.major.store %c, %p, <stride = %four> {isVolatile = false, rows = 2 : i32,
        columns = 2 : i32} : vector<4xf32> to !llvm.ptr stride i64
      return %c, %t : vector<4xf32>, vector<6xf32>
    }"""
    memory, b = np.arange(16.0).reshape(4, 4), np.arange(6.0) - 2
    execution = run(ir, memory.tolist(), b.tolist(), opt_level=level)
    a = memory[:3, :2].T.copy()
    memory[:2, :2] = (a @ b.reshape(2, 3).T).T
    assert execution.results == [memory[:2, :2].ravel().tolist(), a.ravel().tolist()]
    assert execution.args[0] == memory.tolist()
    assert "llvm.matrix" not in lower(ir, emit=["assembly"], target={"triple": "arm64", "opt_level": level}).assembly


@pytest.mark.parametrize("fields", [{"execute": {}}, {"emit": ["assembly"]}])
def test_an_abort_names_the_function_and_its_line(fields):
    functions = [f"llvm.func internal @f{number}() {{ llvm.return }}" for number in range(4)]
    functions[2] = 'llvm.func internal @f2() { llvm.call_intrinsic "llvm.nvvm.membar.gl"() : () -> ()  llvm.return }'
    calls = " ".join(f"llvm.call @f{number}() : () -> ()" for number in range(4))
    error = fails("\n".join([*functions, f"llvm.func @main() {{ {calls} llvm.return }}"]), **fields)
    assert (error.code, error.line) == ("codegen_failed", 3)
    assert error.message.startswith("LLVM could not generate code for @f2: ")


@pytest.mark.parametrize(
    ("stderr", "reason"),
    [
        (
            'python3: /build/lib/A.cpp:10: int llvm::f(int): Assertion `x && "no"\' failed.\n',
            'its assertion `x && "no"` failed',
        ),
        ("Bad type\nUNREACHABLE executed at /build/lib/A.h:7!\n", "Bad type\nUNREACHABLE executed"),
    ],
)
def test_an_abort_shows_no_build_path(stderr, reason):
    assert codegen_error(Fault(6), stderr, Limits()).diagnostic.message == f"LLVM could not generate code: {reason}"
