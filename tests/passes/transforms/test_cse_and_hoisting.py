import pytest

from passes.rewrites import assert_becomes, assert_unchanged, function

LICM = "loop-invariant-code-motion"
LOAD = "affine.load %m[0] : memref<4xi32>"
STORE = "affine.store %b, %m[%n] : memref<4xi32>"


def test_cse_reuses_what_dominates_in_either_operand_order():
    def program(inner):
        return function(f"""
            %sum = arith.addi %a, %b : i32
            %r = scf.if %p -> i32 {{ {inner} }} else {{ scf.yield %a : i32 }}
            %s = arith.subi %sum, %r : i32
            return %s : i32""")

    before = program("%again = arith.addi %b, %a : i32\nscf.yield %again : i32")
    assert_becomes(before, "cse", program("scf.yield %sum : i32"))


def test_cse_keeps_sibling_blocks_apart():
    branch = "%{0} = arith.muli %a, %b : i32\nreturn %{0} : i32"
    assert_unchanged(function(f"cf.cond_br %p, ^l, ^r\n^l: {branch.format('x')}\n^r: {branch.format('y')}"), "cse")


def twice(first, between="", second=None):
    return function(f"%x = {first}\n{between}\n%y = {second or first}\nreturn %x, %y : i32, i32", "i32, i32")


def test_cse_merges_loads_with_no_write_between():
    assert_becomes(twice(LOAD), "cse", function(f"%x = {LOAD}\nreturn %x, %x : i32, i32", "i32, i32"))


@pytest.mark.parametrize("between", [STORE, f"scf.if %p {{ {STORE} }}", "func.call @unknown() : () -> ()"])
def test_cse_loads_again_after_what_may_write(between):
    assert_unchanged("func.func private @unknown()\n" + twice(LOAD, between), "cse")


def test_cse_loads_again_in_a_loop_that_writes_later():
    loop = f"affine.for %i = 0 to 4 {{\n%y = {LOAD}\nvector.print %y : i32\n{STORE} }}"
    assert_unchanged(function(f"%x = {LOAD}\n{loop}\nreturn %x : i32"), "cse")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("arith.subi %a, %b : i32", "arith.subi %b, %a : i32"),
        ("arith.addi %a, %b overflow<nsw> : i32", "arith.addi %a, %b : i32"),
    ],
)
def test_cse_tells_similar_ops_apart(first, second):
    assert_unchanged(twice(first, second=second), "cse")


@pytest.mark.parametrize(
    ("first", "second", "type"),
    [
        ("memref.alloc()", "memref.alloc()", "memref<4xi32>"),
        ("arith.constant 0.0", "arith.constant -0.0", "f32"),
    ],
)
def test_cse_keeps_distinct_values(first, second, type):
    body = f"%x = {first} : {type}\n%y = {second} : {type}\nreturn %x, %y : {type}, {type}"
    assert_unchanged(function(body, f"{type}, {type}"), "cse")


def nest(outside="", between="", inside=""):
    return function(f"""
        {outside}
        affine.for %i = 0 to %n {{
          {between}
          affine.for %j = 0 to %n {{
            {inside}
            vector.print %j : index
          }}
        }}
        return %a : i32""")


def test_each_op_is_hoisted_as_far_as_its_operands_allow():
    ops = ["%x = arith.muli %n, %n : index", "%y = arith.addi %x, %i : index", "%z = arith.addi %y, %j : index"]
    assert_becomes(nest(inside="\n".join(ops)), LICM, nest(*ops))


@pytest.mark.parametrize(
    "ops",
    [
        "%three = arith.constant 3 : i32\n%x = arith.divsi %a, %three : i32",
        "%x = affine.apply affine_map<()[s0] -> (s0 mod 3)>()[%n]",
        "%x = scf.if %p -> i32 { scf.yield %a : i32 } else { scf.yield %b : i32 }",
    ],
)
def test_what_cannot_trap_is_hoisted(ops):
    assert_becomes(nest(inside=ops), LICM, nest(outside=ops))


@pytest.mark.parametrize(
    "op",
    [
        LOAD,
        "memref.alloc() : memref<4xi32>",
        "arith.divui %a, %b : i32",
        "arith.remsi %a, %minus_one : i32",
        "affine.apply affine_map<()[s0] -> (7 floordiv s0)>()[%n]",
        "affine.delinearize_index %n into (%n, %n) : index, index",
        "scf.if %p -> i32 { %q = arith.divui %a, %b : i32\nscf.yield %q : i32 } else { scf.yield %b : i32 }",
        "scf.for %k = %n to %n step %n iter_args(%y = %a) -> i32 { scf.yield %y : i32 }",
        "scf.while : () -> i32 { scf.condition(%p) %a : i32 } do { ^body(%y: i32): scf.yield }",
    ],
)
def test_what_may_trap_hang_or_touch_memory_stays_in_its_loop(op):
    results = "%x:2" if "delinearize" in op else "%x"
    assert_unchanged(nest(outside="%minus_one = arith.constant -1 : i32", inside=f"{results} = {op}"), LICM)
