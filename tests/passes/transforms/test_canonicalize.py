import pytest

from passes.rewrites import assert_becomes, assert_unchanged, function
from support import run, transform

CONSTANTS = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %true = arith.constant true
  %false = arith.constant false
"""

# Each of these is a long way of returning %a.
DETOURS = {
    "decided if": """
        %r = scf.if %false -> i32 { scf.yield %b : i32 } else { scf.yield %a : i32 }
        return %r : i32""",
    "if with equal branches": """
        %r = scf.if %p -> i32 { scf.yield %a : i32 } else { scf.yield %a : i32 }
        return %r : i32""",
    "decided affine.if": """
        %r = affine.if affine_set<(d0)[s0] : (d0 >= 0, s0 - 1 == 0)>(%n)[%c2] -> i32 {
          affine.yield %b : i32
        } else { affine.yield %a : i32 }
        return %r : i32""",
    "decided index_switch": """
        %r = scf.index_switch %c2 -> i32
        case 1 { scf.yield %b : i32 } case 2 { scf.yield %a : i32 } default { scf.yield %b : i32 }
        return %r : i32""",
    "no trips": """
        %r = scf.for %i = %c2 to %c1 step %n iter_args(%x = %a) -> i32 {
          vector.print %x : i32
          scf.yield %b : i32
        }
        return %r : i32""",
    "no trips when unsigned": """
        %top = arith.constant -1 : index
        %r = scf.for unsigned %i = %top to %c1 step %c1 iter_args(%x = %a) -> i32 { scf.yield %b : i32 }
        return %r : i32""",
    "one trip": """
        %r = affine.for %i = 3 to 5 step 2 iter_args(%x = %b) -> i32 { affine.yield %a : i32 }
        return %r : i32""",
    "invariant carried value": """
        %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a) -> i32 { scf.yield %x : i32 }
        return %r : i32""",
    "while that stops at once": """
        %r = scf.while (%x = %a) : (i32) -> i32 { scf.condition(%false) %x : i32 } do {
        ^body(%y: i32):
          scf.yield %b : i32
        }
        return %r : i32""",
    "decided branches": """
          cf.cond_br %true, ^yes(%a : i32), ^end(%b : i32)
        ^yes(%x: i32):
          %k = arith.constant -1 : i8
          cf.switch %k : i8, [default: ^end(%b : i32), 255: ^end(%x : i32)]
        ^end(%r: i32):
          return %r : i32""",
    "empty diamond": """
          cf.cond_br %p, ^left, ^right
        ^left: cf.br ^end
        ^right: cf.br ^end
        ^end: return %a : i32""",
    "buffer that is never read": """
        %buffer = memref.alloc() : memref<4xi32>
        affine.for %i = 0 to 4 { affine.store %b, %buffer[%i] : memref<4xi32> }
        memref.dealloc %buffer : memref<4xi32>
        return %a : i32""",
    "true assertion": """
        cf.assert %true, "never"
        return %a : i32""",
}

KEPT = {
    "a while that may never end": """
        scf.while : () -> () { scf.condition(%p) } do { scf.yield }
        return %a : i32""",
    "branches that may never end": """
        scf.execute_region {
          cf.br ^again
        ^again: cf.cond_br %p, ^again, ^out
        ^out: scf.yield
        }
        return %a : i32""",
    "carried values that swap": """
        %r:2 = affine.for %i = 0 to %n iter_args(%x = %a, %y = %b) -> (i32, i32) { affine.yield %y, %x : i32, i32 }
        return %r#0 : i32""",
    "a carried value that changes once, if the loop runs": """
        %r = affine.for %i = 0 to %n iter_args(%x = %a) -> i32 { affine.yield %b : i32 }
        return %r : i32""",
    "two edges to one block with different values": """
          cf.cond_br %p, ^end(%a : i32), ^end(%b : i32)
        ^end(%r: i32): return %r : i32""",
    "a store through an alias": """
        %buffer = memref.alloc() : memref<4xi32>
        %either = arith.select %p, %buffer, %m : memref<4xi32>
        affine.store %b, %either[0] : memref<4xi32>
        return %a : i32""",
    "one trip that owns a stack buffer": """
        %r = affine.for %i = 0 to 1 iter_args(%x = %a) -> i32 {
          %buffer = memref.alloca(%n) : memref<?xi32>
          affine.store %x, %buffer[0] : memref<?xi32>
          %y = affine.load %buffer[0] : memref<?xi32>
          affine.yield %y : i32
        }
        return %r : i32""",
}


@pytest.mark.parametrize("name", DETOURS)
def test_a_detour_is_removed(name):
    assert_becomes(function(CONSTANTS + DETOURS[name]), "canonicalize", function("return %a : i32"))


@pytest.mark.parametrize("name", KEPT)
def test_what_matters_stays(name):
    assert_unchanged(function(KEPT[name]), "canonicalize")


@pytest.mark.parametrize("pipeline", ["canonicalize", "cse"])
def test_a_return_from_inside_a_region_stays(pipeline):
    assert_unchanged("llvm.func @f() { scf.execute_region { llvm.return }\nllvm.unreachable }", pipeline)


def test_a_carried_value_that_only_feeds_itself_is_dropped():
    before = """
        %r:2 = affine.for %i = 0 to %n iter_args(%x = %a, %y = %b) -> (i32, i32) {
          %u = arith.muli %x, %y : i32
          %v = arith.muli %y, %y : i32
          affine.yield %u, %v : i32, i32
        }
        return %r#1 : i32"""
    after = """
        %r = affine.for %i = 0 to %n iter_args(%y = %b) -> i32 {
          %v = arith.muli %y, %y : i32
          affine.yield %v : i32
        }
        return %r : i32"""
    assert_becomes(function(before), "canonicalize", function(after))


def test_affine_arithmetic_on_constants_rounds_as_documented():
    before = """
        %k = arith.constant -7 : index
        %floor = affine.apply affine_map<(d0) -> (d0 floordiv 2)>(%k)
        %ceil = affine.apply affine_map<(d0) -> (d0 ceildiv 2)>(%k)
        %mod = affine.max affine_map<(d0) -> (d0 mod 3, d0)>(%k)
        %row, %column = affine.delinearize_index %k into (4) : index, index
        return %floor, %ceil, %mod, %row, %column : index, index, index, index, index"""
    ir = function(before, ", ".join(["index"] * 5))
    folded = transform(ir, "canonicalize")
    assert "affine." not in folded
    assert run(folded, 0, 0, False, 0, [0] * 4, entry="f").results == [-4, -3, 2, -2, 1]


def test_a_long_chain_of_decided_branches_goes_in_one_round():
    blocks = "".join(f"^b{i}(%x{i}: i1): cf.cond_br %x{i}, ^b{i + 1}(%x{i} : i1), ^wrong\n" for i in range(300))
    body = f"{CONSTANTS} cf.br ^b0(%true : i1)\n{blocks} ^b300(%x: i1): return %a : i32\n^wrong: return %b : i32"
    assert_becomes(function(body), "canonicalize{max-iterations=1}", function("return %a : i32"))


def test_a_symbol_that_folds_to_a_loop_variable_leaves_valid_ir():
    body = """
        affine.for %i = 0 to 4 {
          %same = arith.addi %i, %c0 : index
          %j = affine.apply affine_map<()[s0] -> (3 - s0)>()[%same]
          memref.store %a, %m[%j] : memref<4xi32>
        }
        return %a : i32"""
    simplified = transform(function(CONSTANTS + body), "canonicalize")
    assert "affine.apply" in simplified
    assert run(simplified, 5, 0, False, 0, [0] * 4, entry="f").results == [5]
