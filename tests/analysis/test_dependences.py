import subprocess
import sys

import pytest

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.analysis.reductions import reductions
from lowerdeck.ir.interfaces import LoopLike
from support import parsed

M = "memref<64xi32>"
GRID = "memref<8x8xi32>"
ROW = "memref<8xi32, strided<[1], offset: ?>>"
HEAD = f"""
memref.global @g : {M}
memref.global @h : {M}
func.func private @opaque()
func.func @f(%a: {M}, %b: {M}, %m: {GRID}, %n: index, %x: i32, %v: vector<4xi32>) {{
  %c0 = arith.constant 0 : index
"""


def copy(source, target, type=M):
    return f"%y = affine.load {source} : {type}\naffine.store %y, {target} : {type}\n"


def conflict(body, loop="0 to 8", before="", after="", **options):
    module = parsed(f"{HEAD}{before}\naffine.for %i = {loop} {{\n{body}\n}}\nreturn\n}}\n{after}")
    return Dependences(**options).carried_by(next(op for op in module.walk() if isinstance(op, LoopLike)))


def row(at):
    return f"%r = memref.subview %m[{at}, 0] [1, 8] [1, 1] : {GRID} to {ROW}\n"


@pytest.mark.parametrize(
    ("body", "loop", "is_parallel"),
    [
        (copy("%a[%i]", "%a[%i]"), "0 to 8", True),
        (copy("%a[%i + 1]", "%a[%i]"), "0 to 8", False),
        (copy("%a[%i + 1]", "%a[%i]"), "0 to 8 step 2", True),
        (copy("%a[%i + 8]", "%a[%i]"), "0 to 8", True),
        (copy("%a[%i + 8]", "%a[%i]"), "0 to %n", False),
        (copy("%a[%i + symbol(%n)]", "%a[%i]"), "0 to %n", True),
        (copy("%a[-%i * 2 + 15]", "%a[%i * 2]"), "0 to 8", True),
        (copy("%b[%i]", "%a[%i mod 8]"), "0 to 8", True),
        (copy("%b[%i]", "%a[%i mod 8]"), "0 to 9", False),
        (copy("%b[%i]", "%a[%i floordiv 2]"), "1 to 3", True),
        (copy("%b[%i]", "%a[%i ceildiv 2]"), "1 to 3", False),
        (copy("%b[%i]", "%a[%i * symbol(%n)]"), "0 to 8", False),
        (f"affine.if affine_set<(d) : (d == 0)>(%i) {{ {copy('%b[0]', '%a[0]')} }}", "0 to 8", True),
        (f"affine.if affine_set<(d) : (d == 0)>(%i) {{}} else {{ {copy('%b[0]', '%a[0]')} }}", "0 to 8", False),
        (f"%j = arith.addi %i, %n : index\nmemref.store %x, %a[%j] : {M}", "0 to 8", True),
        (f"%j = arith.divui %i, %n : index\nmemref.store %x, %a[%j] : {M}", "0 to 8", False),
        (f"affine.vector_store %v, %a[%i] : {M}, vector<4xi32>", "0 to 8 step 4", True),
        (f"affine.vector_store %v, %a[%i] : {M}, vector<4xi32>", "0 to 8 step 3", False),
        (f"vector.transfer_write %v, %a[%i] : vector<4xi32>, {M}", "0 to 8 step 4", True),
        (f"vector.transfer_write %v, %a[%i] : vector<4xi32>, {M}", "0 to 8 step 3", False),
        (f"affine.vector_store %v, %m[%i, 4] : {GRID}, vector<4xi32>", "0 to 7", True),
        (f"affine.vector_store %v, %m[%i, 6] : {GRID}, vector<4xi32>", "0 to 7", False),
        (f"%t = memref.alloca() : {M}\n{copy('%a[%i]', '%t[0]')}", "0 to 8", True),
        (f"{row('%i')}linalg.fill ins(%x : i32) outs(%r : {ROW})", "0 to 8", True),
        (f"{row('%n')}linalg.fill ins(%x : i32) outs(%r : {ROW})", "0 to 8", False),
        (f"{row('%i')}affine.store %x, %r[%i] : {ROW}\naffine.load %m[3, 3] : {GRID}", "0 to 8", False),
        (f"{row('%i')}affine.store %x, %r[%i] : {ROW}\naffine.load %m[3, 4] : {GRID}", "0 to 8", True),
        (
            f"%p = memref.get_global @g : {M}\n%q = memref.get_global @h : {M}\n{copy('%p[0]', '%q[%i]')}",
            "0 to 8",
            True,
        ),
        (
            f"%p = memref.get_global @g : {M}\n%q = memref.get_global @g : {M}\n{copy('%p[0]', '%q[%i]')}",
            "0 to 8",
            False,
        ),
        ("func.call @opaque() : () -> ()", "0 to 8", False),
        ("vector.print %x : i32", "0 to 8", False),
    ],
)
def test_loop_is_parallel(body, loop, is_parallel):
    found = conflict(body, loop)
    assert (found is None) == is_parallel
    assert "costly" not in str(found)


def test_view_that_overlaps_itself():
    flat = "memref<8xi32, strided<[0]>>"
    view = f"%s = memref.reinterpret_cast %a to offset: [0], sizes: [8], strides: [0] : {M} to {flat}"
    assert conflict(f"affine.store %x, %s[%i] : {flat}", before=view)


def caller(name, callee, first, second):
    rest = f"{GRID}, index, i32, vector<4xi32>"
    return f"""func.func @{name}(%a: {M}, %b: {M}, %m: {GRID}, %n: index, %x: i32, %v: vector<4xi32>) {{
      call @{callee}({first}, {second}, %m, %n, %x, %v) : ({M}, {M}, {rest}) -> ()
      return
    }}\n"""


def test_parameters_overlap_if_a_call_makes_them():
    shift = copy("%a[%i + 1]", "%b[%i]")
    assert not conflict(shift)
    assert not conflict(shift, after=caller("p", "f", "%b", "%a") + caller("q", "q", "%b", "%a"))
    assert conflict(shift, after=caller("p", "f", "%b", "%a") + caller("q", "p", "%a", "%a"))
    assert conflict(shift, before=f"%f = func.constant @f : ({M}, {M}, {GRID}, index, i32, vector<4xi32>) -> ()")
    assert conflict(shift, trusts_callers=False)
    promise = f"%p, %q = memref.distinct_objects %a, %b : {M}, {M}"
    assert not conflict(copy("%p[%i + 1]", "%q[%i]"), before=promise, trusts_callers=False)


@pytest.mark.parametrize(
    ("body", "kinds"),
    [("arith.addi %x, %s", ["add"]), ("arith.subi %s, %x", None), ("arith.muli %s, %s", None)],
)
def test_reductions(body, kinds):
    loop = f"affine.for %i = 0 to 8 iter_args(%s = %x) -> i32 {{\n%t = {body} : i32\naffine.yield %t : i32\n}}"
    found = reductions(next(op for op in parsed(f"{HEAD}{loop}\nreturn\n}}").walk() if isinstance(op, LoopLike)))
    assert (found and [each.kind for each in found]) == kinds


def test_isl_is_not_imported_with_the_passes():
    code = "import sys, lowerdeck.job, lowerdeck.analysis.dependences; assert 'islpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
