"""What the transforms that need dependences do, and what they refuse. Each result is checked against the input's."""

import re

import pytest

from support import assert_round_trips, fails, lower, run, transform

ROW, GRID = "memref<36xi32>", "memref<6x6xi32>"
ARGUMENTS = ([[7 * i + j * j for j in range(6)] for i in range(6)], [[i - j for j in range(6)] for i in range(6)], 5)


def function(body):
    """`%a[...]` and `%b[...]` are grids, and `%t[...]` is a temporary row. `copy X to Y` also squares."""
    count = iter(range(1000))

    def copy(match):
        n = next(count)
        return (
            f"%x{n} = affine.load {match[1]}\n%y{n} = arith.muli %x{n}, %x{n} : i32\naffine.store %y{n}, {match[2]}\n"
        )

    body = re.sub(r"copy (%\w\[.*?\]) to (%\w\[.*?\])", copy, body)
    body = re.sub(r"%(\w)\[.*?\]", lambda match: f"{match[0]} : {ROW if match[1] == 't' else GRID}", body)
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 5))
    return f"""func.func @main(%a: {GRID}, %b: {GRID}, %n: index) {{
      {constants}%one = arith.constant 1 : i32
      %t = memref.alloca() : {ROW}
      {body}
      return
    }}"""


def nest(body, i="0 to 6", j="0 to 6"):
    return f"affine.for %i = {i} {{ affine.for %j = {j} {{ {body} }} }}\n"


def scf(kind, body):
    head = {"for": "%i = %c0 to %c5 step %c1", "parallel": "(%i) = (%c0) to (%c5) step (%c1)", "forall": "(%i) in (5)"}
    return f"scf.{kind} {head[kind]} {{ %k = arith.addi %i, %c1 : index\n{body} }}\n"


def plain_copy(source, target):
    return f"%v = memref.load {source}\nmemref.store %v, {target}"


def check(ir, pipeline, **counts):
    """Returns the remarks."""
    response = lower(ir, pipeline, emit=["mlir", "remarks"])
    assert {op: len(re.findall(rf"\.{op.rstrip('_')}\b", response.mlir)) for op in counts} == counts, response.mlir
    assert run(response.mlir, *ARGUMENTS, opt_level=0).args == run(ir, *ARGUMENTS, opt_level=0).args
    return response.remarks


COPY = nest("copy %a[%i, %j] to %b[%i, %j]")
DIAGONAL = nest("copy %a[%i - 1, %j + 1] to %a[%i, %j]", "1 to 6", "0 to 5")
WAVE = nest("copy %a[%i - 1, %j - 1] to %a[%i, %j]", "1 to %n", "1 to 6")
SQUARE = "copy %b[%i, %j] to %b[%i, %j]"
BELOW = nest(SQUARE, j="0 to affine_map<(i) -> (i + 1)>(%i)")
ABOVE = nest(SQUARE, j="affine_map<(i) -> (5 - i)>(%i) to 6")
BANDED = nest(SQUARE, "0 to 4", "affine_map<(i) -> (i)>(%i) to affine_map<(i) -> (i + 2)>(%i)")
FILL = nest("copy %a[%i, %j] to %t[%i * 6 + %j]")
STENCIL = "affine.for %i = 0 to 36 { copy %a[%i floordiv 6, 0] to %t[%i] }\n" + (
    "affine.for %i = 0 to 5 { copy %t[%i] to %b[0, %i] copy %t[%i + 30] to %b[1, %i] }"
)
FIRST_ROW = "affine.for %i = 0 to 6 { copy %a[0, %i] to %b[0, %i] }\n"
SUM = """affine.for %i = 0 to 5 {
  %s = affine.for %j = 0 to 6 iter_args(%p = %one) -> i32 {
    %v = affine.load %a[%i, %j]
    %q = arith.addi %p, %v : i32
    affine.yield %q : i32
  }
  affine.store %s, %b[%i, 0]
}"""


@pytest.mark.parametrize(
    ("body", "pipeline", "counts"),
    [
        (WAVE, "affine-loop-tile{tile-size=2}", {"for_": 4}),
        (WAVE, "affine-loop-tile{tile-sizes=3,2 separate}", {"for_": 6, "if_": 1}),
        (COPY, "affine-loop-tile{tile-size=3 separate}", {"for_": 4, "if_": 0}),
        (COPY, "affine-loop-tile", {"for_": 4}),
        (BELOW + ABOVE + BANDED, "affine-loop-tile{tile-size=2}", {"for_": 12}),
        (BELOW + ABOVE + BANDED, "affine-loop-tile{tile-sizes=3,2 separate}", {"store": 6}),
        (ABOVE.replace("5 - i", "i mod 2"), "affine-loop-tile", {"for_": 3}),
        (nest(SQUARE, j="0 to affine_map<(i)[n] -> (i + 5 floordiv n)>(%i)[%n]"), "affine-loop-tile", {"for_": 3}),
        (DIAGONAL, "affine-loop-tile{tile-size=2}", {"for_": 3}),
        (WAVE, "affine-loop-unroll-jam{unroll-jam-factor=3}", {"for_": 4, "store": 4}),
        (SUM, "affine-loop-unroll-jam{unroll-jam-factor=2}", {"for_": 3, "load": 3}),
        (DIAGONAL, "affine-loop-unroll-jam", {"store": 1}),
        (COPY, "affine-parallelize", {"parallel": 2}),
        (COPY, "affine-parallelize{max-nested=1}", {"parallel": 1}),
        (WAVE, "affine-parallelize", {"parallel": 1}),
        (SUM, "affine-parallelize", {"parallel": 1}),
        (SUM, "affine-parallelize{parallel-reductions}", {"parallel": 2}),
        (FILL + nest("copy %t[%i * 6 + %j] to %b[%i, %j]"), "affine-loop-fusion", {"for_": 2}),
        (FILL + nest("copy %t[%i * 6 + %j] to %b[%i, %j]"), "affine-loop-fusion{mode=sibling}", {"for_": 4}),
        (
            FILL + nest("copy %t[%j * 6 + %i] to %b[%i, %j]"),
            "affine-loop-fusion,affine-scalrep",
            {"for_": 2, "alloca": 0},
        ),
        (FILL + nest("copy %t[%j * 6 + %i] to %a[%i, %j]"), "affine-loop-fusion", {"for_": 4}),
        (FILL + nest("copy %t[%i * 6 + %j] to %b[%i, %j]", "1 to 3", "2 to 4"), "affine-loop-fusion", {"for_": 2}),
        (COPY + nest("copy %b[%i, %j] to %a[%i, %j]", "1 to 3", "2 to 4"), "affine-loop-fusion", {"for_": 3, "if_": 1}),
        (COPY + nest("copy %b[%i + 1, %j] to %a[%i, %j]", "1 to 3", "2 to 4"), "affine-loop-fusion", {"for_": 4}),
        (FIRST_ROW + nest("copy %b[0, %j] to %b[0, %j]", "0 to 2"), "affine-loop-fusion", {"for_": 2}),
        (FIRST_ROW + nest("copy %b[0, %j] to %b[0, 5 - %j]", "0 to 2"), "affine-loop-fusion", {"for_": 3}),
        (FIRST_ROW + nest("copy %b[0, %j] to %a[0, 5 - %j]", "0 to 2"), "affine-loop-fusion", {"for_": 3}),
        (STENCIL, "affine-loop-fusion,affine-loop-fusion{mode=sibling}", {"for_": 2}),
        (COPY + FILL, "affine-loop-fusion", {"for_": 2}),
        (COPY + FILL, "affine-loop-fusion{mode=producer}", {"for_": 4}),
        (nest("copy %a[0, 0] to %b[%i, %j]"), "affine-loop-invariant-code-motion,affine-loop-unroll", {"load": 1}),
        (nest("copy %a[0, 0] to %a[%i, %j]"), "affine-loop-invariant-code-motion,affine-loop-unroll", {"load": 5}),
        (
            nest("copy %a[%i, %j] to %b[%i, %j] copy %b[%i, %j] to %b[%i, %j]"),
            "affine-scalrep",
            {"load": 1, "store": 1},
        ),
        (nest("copy %a[%i, %j] to %a[%j, %i] copy %a[%i, %j] to %b[%i, %j]"), "affine-scalrep", {"load": 2}),
    ],
)
def test_affine_pass(body, pipeline, counts):
    check(function(body), pipeline, **counts)


def test_recomputation_is_weighed():
    consumer = nest("copy %t[%j] to %b[%i, %j]")
    ir = function("affine.for %i = 0 to 6 { copy %a[%i, 0] to %t[%i] }\n" + consumer)
    assert "compute-tolerance" in check(ir, "affine-loop-fusion", for_=3)[0].message
    check(ir, "affine-loop-fusion{compute-tolerance=0.8}", for_=2)
    check(ir, "affine-loop-fusion{maximal}", for_=2)


def test_a_remark_names_both_accesses():
    ir = function(DIAGONAL)
    (remark,) = check(ir, "affine-loop-unroll-jam")
    load, store = (1 + ir[: ir.index(op)].count("\n") for op in ("affine.load", "affine.store"))
    assert remark.kind == "not_jammed"
    assert f"'affine.store' of %a on line {store} and 'affine.load' of %a on line {load}" in remark.message
    assert [note.line for note in remark.notes] == [store, load]


def test_a_load_stays_in_a_loop_that_may_not_run():
    ir = function("affine.for %i = 5 to %n { copy %a[symbol(%n) + 1, 0] to %b[0, 0] }")
    assert [remark.kind for remark in check(ir, "affine-loop-invariant-code-motion")] == ["not_hoisted"]


def test_a_hash_may_wrap():
    body = """%big = arith.constant 4611686018427387904 : index
    %two = arith.constant 2 : index
    affine.for %i = 0 to 6 {
      %hash = arith.muli %i, %big : index
      %top = arith.floordivsi %hash, %big : index
      %k = arith.addi %top, %two : index
      memref.store %one, %a[%k, %c0]
    }"""
    check(function(body), "affine-parallelize", parallel=0)


def test_a_cast_to_another_rank_that_does_not_run():
    body = f"""%any = memref.cast %a : {GRID} to memref<*xi32>
    affine.for %i = 5 to %n {{
      %row = memref.cast %any : memref<*xi32> to {ROW}
      copy %a[%i, 0] to %t[%i]
    }}"""
    check(function(body).replace(", %t[", ", %row["), "affine-parallelize", parallel=0)


def test_output_is_valid_upstream():
    ir = function(WAVE + SUM + FILL + nest("copy %t[%j * 6 + %i] to %b[%i, %j]"))
    passes = "affine-loop-fusion,affine-loop-unroll-jam,affine-loop-tile{tile-size=4 separate},"
    assert_round_trips(transform(ir, passes + "affine-parallelize{parallel-reductions}"))


@pytest.mark.parametrize(
    "pipeline",
    [
        "affine-loop-tile{tile-sizes=2,x}",
        "affine-loop-tile{tile-size=-1}",
        "affine-loop-unroll-jam{unroll-jam-factor=0}",
        "affine-loop-fusion{compute-tolerance=much}",
    ],
)
def test_bad_option(pipeline):
    assert fails(function(COPY), pipeline).code == "invalid_option"


def scheduled(body, kind, steps):
    return f"""{function(body)}
    module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: !transform.any_op) {{
        %all = transform.structured.match ops{{["{kind}"]}} in %root : (!transform.any_op) -> !transform.any_op
        %l:2 = transform.split_handle %all : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
        {steps}
        transform.yield
      }}
    }}"""


SCHEDULE = "transform-interpreter,test-transform-dialect-erase-schedule"
FUSE = "%f = transform.loop.fuse_sibling %l#1 into %l#0 : (!transform.any_op, !transform.any_op) -> !transform.any_op"


@pytest.mark.parametrize(
    ("kind", "written", "read", "loops"),
    [("for", "%k", "%i", 1), ("for", "%i", "%k", 2), ("forall", "%i", "%i", 1), ("parallel", "%k", "%i", 2)],
)
def test_fuse_sibling(kind, written, read, loops):
    body = scf(kind, plain_copy("%a[%i, %c0]", f"%b[{written}, %c0]"))
    body += scf(kind, plain_copy(f"%b[{read}, %c0]", "%a[%i, %c1]"))
    remarks = check(scheduled(body, f"scf.{kind}", FUSE), SCHEDULE, **{kind: loops})
    assert [remark.kind for remark in remarks] == ["transform_declined"] * (loops - 1)


def test_fuse_sibling_needs_equal_bounds():
    ir = scheduled(scf("for", "") + scf("for", "").replace("%c5", "%n"), "scf.for", FUSE)
    assert "bounds" in fails(ir, SCHEDULE).message


@pytest.mark.parametrize(("row", "column", "stores"), [("%i", "%j", 3), ("%j", "%i", 1)])
def test_unroll_and_jam_of_scf(row, column, stores):
    inner = f"scf.for %j = %c0 to %c5 step %c1 {{ {plain_copy(f'%a[{row}, {column}]', '%a[%k, %j]')} }}"
    steps = "transform.loop.unroll_and_jam %l#1 {factor = 2} : !transform.any_op"
    check(scheduled(scf("for", inner), "scf.for", steps), SCHEDULE, store=stores)
