"""Without checks, a fault names its line at every level, even where LLVM could prove it at compile time."""

import pytest

from passes.checks.checking import checked, host, kernel, mark

_DIVISIONS = {
    "by a constant zero": "%z = arith.constant 0 : i32\n%r = arith.divsi %x, %z : i32 // here",
    "by an argument": "%r = arith.remui %one, %x : i32 // here",
    "that folds to its factor": "%p = arith.muli %x, %y overflow<nsw> : i32\n%r = llvm.sdiv %p, %x : i32 // here",
    "by zero or two": """%b = arith.cmpi eq, %x, %y : i32
        %z = arith.constant 0 : i32
        %d = arith.select %b, %two, %z : i32
        %r = arith.divui %y, %d : i32 // here""",
    "between two others": """%a = arith.divsi %two, %y : i32
        %b = arith.ceildivsi %a, %x : i32 // here
        %r = arith.divsi %b, %y : i32""",
    "in a lane": """%all = vector.broadcast %y : i32 to vector<2xi32>
        %by = arith.constant dense<[3, 0]> : vector<2xi32>
        %q = arith.divui %all, %by : vector<2xi32> // here
        %r = vector.extract %q[0] : i32 from vector<2xi32>""",
}
_ENDLESS = """func.func @deep(%n: i32) -> i32 { // here
  %m = func.call @deep(%n) : (i32) -> i32 // here
  return %m : i32
}"""
_OTHERS = {
    "segfault": """%p = llvm.mlir.zero : !llvm.ptr
        llvm.store %x, %p : i32, !llvm.ptr // here
        %r = arith.addi %x, %y : i32""",
    "stack_overflow": "%r = func.call @deep(%x) : (i32) -> i32",
    "assertion_failed": '%no = arith.constant false\ncf.assert %no, "never" // here\n%r = arith.addi %x, %y : i32',
}
_CASES = {
    **{name: ("division_by_zero", body) for name, body in _DIVISIONS.items()},
    **{c: (c, b) for c, b in _OTHERS.items()},
}


@pytest.mark.parametrize("case", _CASES)
def test_a_fault_names_its_line_at_every_level(case):
    code, body = _CASES[case]
    ir = host(f"{body}\nreturn %r : i32", "%x: i32, %y: i32", "i32", _ENDLESS)
    for level in range(4):
        (fault,) = checked(ir, 0, 5, checks=False, opt_level=level).diagnostics
        assert (level, fault.code, mark(ir, fault.line)) == (level, code, "here")


def test_a_kernels_division_by_a_constant_zero():
    ir = kernel(
        "%z = arith.constant 0 : i32\n%q = arith.divsi %v, %z : i32 // here\nmemref.store %q, %d[%tx] : memref<64xi32>"
    )
    (fault,) = checked(ir, checks=False, opt_level=3).diagnostics
    assert (fault.code, mark(ir, fault.line)) == ("division_by_zero", "here")
