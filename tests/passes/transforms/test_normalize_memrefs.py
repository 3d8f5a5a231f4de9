import pytest

from support import EXPLICIT, fails, lower, needs, respond, run, transform, upstream

LAYOUTS = {
    "transposed": "(i, j) -> (j, i)",
    "tiled": "(i, j) -> (i floordiv 2, j floordiv 4, i mod 2, j mod 4)",
    "skewed": "(i, j) -> (i + j, j)",
    "interleaved": "(i, j) -> (i * 8 + (j mod 2) * 4 + j floordiv 2)",
    "reversed": "(i, j) -> (9 - i, (j * 3) ceildiv 2)",
}
NUMBERS = [[i * 10 + j for j in range(5)] for i in range(3)]


def laid(layout, shape="3x5"):
    return f"memref<{shape}xi64, affine_map<{LAYOUTS.get(layout, layout)}>>"


def program(layout, is_dynamic):
    """Fills a buffer in a callee, passes it through control flow, and reads it by every kind of access."""
    return f"""!laid = {laid(layout, "?x?" if is_dynamic else "3x5")}
    func.func private @fill(%m: !laid) -> !laid {{
      affine.for %i = 0 to 3 {{ affine.for %j = 0 to 5 {{
        %n = affine.apply affine_map<(i, j) -> (i * 10 + j)>(%i, %j)
        %x = arith.index_cast %n : index to i64
        affine.store %x, %m[%i, %j] : !laid
      }} }}
      return %m : !laid
    }}
    func.func @main(%copy: memref<3x5xi64>, %doubled: memref<3x5xi64>, %rows: index, %columns: index)
        -> (i64, i64, index, index) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %m = memref.alloc({"%rows, %columns" * is_dynamic}) : !laid
      %f = func.constant @fill : (!laid) -> !laid
      %filled = func.call_indirect %f(%m) : (!laid) -> !laid
      %same = scf.for %i = %c0 to %rows step %c1 iter_args(%it = %filled) -> !laid {{ scf.yield %it : !laid }}
      memref.copy %m, %copy : !laid to memref<3x5xi64>
      linalg.add ins(%m, %m : !laid, !laid) outs(%doubled : memref<3x5xi64>)
      %x = memref.load %same[%c1, %rows] : !laid
      %old = memref.atomic_rmw addi %x, %same[%c1, %c1] : (i64, !laid) -> i64
      %y = affine.load %m[1, 1] : !laid
      %one = arith.subi %columns, %rows : index
      %last = arith.subi %one, %c1 : index
      %size = memref.dim %m, %last : !laid
      %rank = memref.rank %m : !laid
      memref.dealloc %m : !laid
      return %x, %y, %size, %rank : i64, i64, index, index
    }}"""


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_program_cannot_see_the_layout(layout, is_dynamic):
    blank = [[0] * 5] * 3
    execute = {"args": [blank, blank, 3, 5], "checks": True}
    execution = lower(program(layout, is_dynamic), execute=execute, target={"opt_level": 0}).execution
    assert execution.results == [13, 24, 5, 2]
    assert execution.args[0] == NUMBERS
    assert execution.args[1] == [[2 * n for n in row] for row in NUMBERS]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_global_keeps_its_values(layout):
    ir = f"""!laid = {laid(layout)}
    memref.global "private" constant @g : !laid = dense<{NUMBERS}>
    memref.global "private" @sevens : !laid = dense<7>
    func.func @main(%i: index, %j: index) -> (i64, i64) {{
      %g = memref.get_global @g : !laid
      %s = memref.get_global @sevens : !laid
      %any = memref.cast %g : !laid to {laid(layout, "?x5")}
      %x = memref.load %any[%i, %j] : {laid(layout, "?x5")}
      %y = memref.load %s[%i, %j] : !laid
      return %x, %y : i64, i64
    }}"""
    assert run(ir, 2, 3, opt_level=0).results == [23, 7]


def test_a_layout_may_have_symbols():
    ir = f"""!laid = {laid("(i, j)[t] -> (j floordiv t, i * t, j mod t)")}
    func.func @main(%out: memref<3x5xi64>, %in: memref<3x5xi64>, %t: index) -> i64 {{
      %m = memref.alloca()[%t] : !laid
      memref.copy %in, %m : memref<3x5xi64> to !laid
      memref.copy %m, %out : !laid to memref<3x5xi64>
      %x = affine.load %m[2, 4] : !laid
      return %x : i64
    }}"""
    execution = lower(ir, execute={"args": [[[0] * 5] * 3, NUMBERS, 2], "checks": True}).execution
    assert (execution.results, execution.args[0]) == ([24], NUMBERS)


def test_a_permuted_buffer_prints_in_its_own_order():
    ir = f"""!laid = {laid("transposed")}
    memref.global @g : !laid = dense<{NUMBERS}>
    func.func private @printMemrefI64(memref<*xi64>)
    func.func @main() {{
      %g = memref.get_global @g : !laid
      %u = memref.cast %g : !laid to memref<*xi64>
      call @printMemrefI64(%u) : (memref<*xi64>) -> ()
      return
    }}"""
    assert "[10,11,12,13,14]" in run(ir).stdout.replace(" ", "")


@needs("mlir-opt-22")
@pytest.mark.parametrize("layout", ["transposed", "tiled", "skewed", "(i, j) -> (i * 8 + j + 2)"])
def test_the_new_type_is_upstreams(layout):
    ir = f"""func.func @f() -> i64 {{
      %m = memref.alloc() : {laid(layout)}
      %x = affine.load %m[2, 3] : {laid(layout)}
      return %x : i64
    }}"""
    theirs = upstream("mlir-opt-22", "--normalize-memrefs", "--canonicalize", text=ir)
    assert transform(ir, "normalize-memrefs") == transform(theirs, "")


@pytest.mark.parametrize(
    "signature", ["(%m: !laid) {\nreturn", "() -> !laid {\n%m = memref.alloc() : !laid return %m : !laid"]
)
def test_an_entry_cannot_pass_such_a_buffer(signature):
    args = [NUMBERS] * signature.startswith("(%m")
    error = fails(f"!laid = {laid('transposed')}\nfunc.func @main{signature} }}", execute={"args": args})
    assert (error.code, error.line) == ("bad_entry", 2)


@pytest.mark.parametrize(
    ("type", "use", "reason"),
    [
        (laid("tiled"), "%u = memref.cast %m : !laid to memref<*xi64>", "where the elements lie"),
        (laid("tiled", "?x5"), "%d = memref.dim %m, %n : !laid", "size of dimension 0"),
        (laid("(i, j)[s] -> (i mod s, j)"), "%x = memref.load %m[%n, %n] : !laid", "symbols"),
    ],
)
def test_what_cannot_be_normalized_is_explained(type, use, reason):
    ir = f"!laid = {type}\nfunc.func @f(%m: !laid, %n: index) {{\n{use}\nreturn }}"
    error = fails(ir)
    assert (error.line, reason in error.message) == (3, True)
    alone = respond(ir, pipeline="normalize-memrefs", emit=["mlir"])
    assert (alone.mlir, [each.code for each in alone.diagnostics]) == (transform(ir, ""), ["layout_kept"])


def test_a_layout_must_stay_inside_the_buffer():
    assert "from -4 to 2" in fails(f"func.func private @f({laid('(i, j) -> (i - j, j)')})").message


def test_a_conversion_names_the_pass():
    assert "normalize-memrefs" in fails(program("tiled", False), f"convert-linalg-to-loops,{EXPLICIT}").hint
