"""What mem2reg, sroa, sccp and control-flow-sink change, and what they must leave."""

import pytest

from passes.rewrites import assert_becomes, assert_unchanged, function
from support import run, transform

SLOT = "%one = llvm.mlir.constant(1 : i32) : i32\n%s = llvm.alloca %one x !llvm.array<2 x i32> : (i32) -> !llvm.ptr\n"
LOAD = "%r = llvm.load %s : !llvm.ptr -> i32\nreturn %r : i32"


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(f"{SLOT} llvm.store volatile %a, %s : i32, !llvm.ptr\n{LOAD}", id="volatile"),
        pytest.param(f"{SLOT} %i = llvm.ptrtoint %s : !llvm.ptr to i64\n{LOAD}", id="escapes"),
        pytest.param(f"{SLOT} %w = arith.extsi %a : i32 to i64\nllvm.store %w, %s : i64, !llvm.ptr\n{LOAD}", id="wide"),
        pytest.param(
            f"""{SLOT} %e = llvm.getelementptr %s[0, %b] : (!llvm.ptr, i32) -> !llvm.ptr, !llvm.array<2 x i32>
            llvm.store %a, %e : i32, !llvm.ptr\n{LOAD}""",
            id="any-element",
        ),
        pytest.param(
            """%s = memref.alloca() : memref<i32>
            affine.parallel (%i) = (0) to (%n) { memref.store %a, %s[] : memref<i32> }
            %r = memref.load %s[] : memref<i32>
            return %r : i32""",
            id="stored-in-parallel",
        ),
    ],
)
def test_a_slot_stays(body):
    assert_unchanged(function(body), "sroa,mem2reg")


def test_a_slot_whose_address_was_in_another_goes():
    body = """
      %s = memref.alloca() : memref<i32>
      %holder = memref.alloca() : memref<memref<i32>>
      memref.store %s, %holder[] : memref<memref<i32>>
      %again = memref.load %holder[] : memref<memref<i32>>
      memref.store %a, %again[] : memref<i32>
      %r = memref.load %s[] : memref<i32>
      return %r : i32"""
    assert_becomes(function(body), "mem2reg", function("return %a : i32"))


def test_sccp_assumes_the_best_of_a_cycle():
    body = """
      %one = arith.constant 1 : i32
      cf.br ^head(%one : i32)
    ^head(%x: i32):
      %same = arith.cmpi eq, %x, %one : i32
      cf.cond_br %same, ^latch(%one : i32), ^latch(%a : i32)
    ^latch(%y: i32):
      cf.cond_br %p, ^head(%y : i32), ^end
    ^end:
      %r = arith.addi %y, %y : i32
      return %r : i32"""
    assert "arith.constant 2" in transform(function(body), "sccp")


def test_sccp_knows_no_argument_of_a_function_that_others_may_call():
    ir = """
    func.func private @twice(%x: i32) -> i32 {
      %r = arith.addi %x, %x : i32
      return %r : i32
    }
    func.func @main() -> i32 {
      %four = arith.constant 4 : i32
      %r = call @twice(%four) : (i32) -> i32
      return %r : i32
    }"""
    assert "arith.addi" not in transform(ir, "sccp")
    assert "arith.addi" in transform(ir.replace("private ", ""), "sccp")
    assert "arith.addi" in transform(ir.replace("%four =", "%f = func.constant @twice : (i32) -> i32\n%four ="), "sccp")
    assert run(ir, 5, entry="twice", pipeline="sccp,auto").results == run(ir, 5, entry="twice").results


def test_a_chain_sinks_into_its_branch_but_a_load_does_not():
    load, chain = (
        "%l = memref.load %m[%n] : memref<4xi32>",
        "%x = arith.addi %a, %l : i32\n%y = arith.muli %x, %b : i32",
    )
    branch = "%r = scf.if %p -> i32 {{ {} scf.yield %y : i32 }} else {{ scf.yield %a : i32 }}\nreturn %r : i32"
    before, after = f"{load}\n{chain}\n{branch.format('')}", f"{load}\n{branch.format(chain)}"
    assert_becomes(function(before), "control-flow-sink", function(after))
