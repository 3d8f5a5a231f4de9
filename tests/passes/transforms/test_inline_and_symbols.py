import pytest

from passes.rewrites import assert_becomes, assert_unchanged, function
from support import fails, run, transform

INLINE_ONLY = 'inline{default-pipeline=""}'
CALL = "%r = func.call @g(%a) : (i32) -> i32"
RETURN_CALL = f"{CALL}\nreturn %r : i32"
LOOP_CALL = f"affine.for %i = 0 to %n {{\n{CALL}\nvector.print %r : i32 }}\nreturn %a : i32"
SQUARE = "%y = arith.muli %x, %x : i32\nreturn %y : i32"
BRANCHING = """
    %c = arith.trunci %x : i32 to i1
    cf.cond_br %c, ^odd, ^even
  ^odd: return %x : i32
  ^even:
    %y = arith.muli %x, %x : i32
    return %y : i32"""


def callee(body, attributes=""):
    return f"func.func private @g(%x: i32) -> i32 {attributes} {{\n{body}\n}}\n"


def with_stack_buffer(size):
    return f"""
        %buffer = memref.alloca() : memref<{size}xi32>
        affine.store %x, %buffer[0] : memref<{size}xi32>
        %y = affine.load %buffer[0] : memref<{size}xi32>
        return %y : i32"""


INDIRECT_CALL = "%g = constant @g : (i32) -> i32\n%r = call_indirect %g(%a) : (i32) -> i32\nreturn %r : i32"


@pytest.mark.parametrize("caller", [RETURN_CALL, INDIRECT_CALL])
def test_a_call_becomes_the_body_and_the_callee_goes(caller):
    assert_becomes(callee(SQUARE) + function(caller), "inline", function(SQUARE.replace("%x", "%a")))


@pytest.mark.parametrize(("body", "result"), [(BRANCHING, 36), (with_stack_buffer(4), 6)])
def test_a_callee_with_branches_or_a_small_buffer_is_inlined_at_the_top_level(body, result):
    inlined = transform(callee(body) + function(RETURN_CALL), "inline")
    assert "@g" not in inlined
    assert run(inlined, 6, 0, False, 0, [0] * 4, entry="f").results == [result]


LOSES_A_SYMBOL = """
    %bound = arith.index_cast %x : i32 to index
    affine.for %i = 0 to %bound { vector.print %i : index }
    return %x : i32"""

NOT_INLINED = {
    "no_inline callee": callee(SQUARE, "attributes {no_inline}") + function(RETURN_CALL),
    "no_inline call": callee(SQUARE) + function(RETURN_CALL.replace("(%a)", "(%a) {no_inline}")),
    "recursion": callee("%y = call @g(%x) : (i32) -> i32\nreturn %y : i32") + function(RETURN_CALL),
    "stack buffer into a loop": callee(with_stack_buffer(4)) + function(LOOP_CALL),
    "large stack buffer": callee(with_stack_buffer(100_000)) + function(RETURN_CALL),
    "blocks into a region of one block": callee(BRANCHING) + function(LOOP_CALL),
    "a bound that would not be a symbol": callee(LOSES_A_SYMBOL) + function(LOOP_CALL),
    "weak linkage": """
        llvm.func weak @g() { llvm.return }
        llvm.func @f() { llvm.call @g() : () -> ()
          llvm.return }""",
}


@pytest.mark.parametrize("name", NOT_INLINED)
def test_a_call_stays(name):
    assert_unchanged(NOT_INLINED[name], INLINE_ONLY)


def test_a_call_tree_that_doubles_does_not_explode():
    functions = ['func.func private @f0() { vector.print str "x"\nreturn }']
    for level in range(1, 40):
        call = f"call @f{level - 1}() : () -> ()\n"
        functions.append(f"func.func {'private' * (level < 39)} @f{level}() {{ {call * 2} return }}")
    assert transform("\n".join(functions), "inline").count("\n") < 12_000


def test_inline_names_a_cleanup_that_it_cannot_run():
    error = fails(function("return %a : i32"), "inline{default-pipeline=lower-affine}")
    assert (error.code, "lower-affine" in error.message) == ("unsupported", True)


def test_symbol_dce_keeps_what_is_reachable_and_drops_dead_cycles():
    live = """
        memref.global "private" @table : memref<4xi32> = dense<1>
        func.func private @by_address() { %t = memref.get_global @table : memref<4xi32>
          return }
        func.func private @by_attribute()
        module @inner attributes {sym_visibility = "private"} { func.func nested @deep() }
        func.func @public() attributes {user.list = [{key = @by_attribute}, @inner::@deep]} {
          %f = constant @by_address : () -> ()
          return
        }"""
    dead = """
        memref.global "private" @unused : memref<4xi32> = dense<1>
        func.func private @declared()
        func.func private @ping() { call @pong() : () -> ()
          return }
        func.func private @pong() { call @ping() : () -> ()
          return }"""
    assert_becomes(live + dead, "symbol-dce", live)


def test_strip_debuginfo_drops_written_locations_but_not_the_lines_of_diagnostics():
    ir = 'func.func @f() {\n  affine.for %i = 0 to 4 {} loc("other.c":70:1)\n  return\n}'
    error = fails(ir, "strip-debuginfo,convert-func-to-llvm")
    assert (error.code, error.line) == ("not_lowered", 2)
    assert "other.c" in transform(ir, "--mlir-print-debuginfo")
    assert "other.c" not in transform(ir, "--strip-debuginfo --mlir-print-debuginfo")
