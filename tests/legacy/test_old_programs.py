"""Old programs keep their original behaviour, and so does the MLIR 22 that they are upgraded to."""

import random
import re

import pytest

from legacy.old_programs import EVERY, LOOPS_2021, ODDS_AND_ENDS, OUTPUT, RESULTS, STD_2019, VECTORS_PRINT
from lowerdeck.legacy.names import END_MARKER, RENAMED
from lowerdeck.syntax.lexer import Source
from lowerdeck.syntax.registry import OPS, unsupported_advice
from support import fails, lower, respond, run, upstream, upstream_run


def upgrade(ir, **fields):
    return lower(ir, "", emit=["upgraded"], **fields).upgraded


def warnings(ir, **fields):
    return [(found.line, found.message) for found in lower(ir, **fields).diagnostics if found.code == "legacy_syntax"]


@pytest.mark.parametrize("name", RESULTS)
def test_results(name):
    ir, results = RESULTS[name]
    assert run(ir).results == results
    assert lower(upgrade(ir), legacy_syntax=False, execute={}).execution.results == results


@pytest.mark.parametrize("name", OUTPUT)
def test_output(name):
    ir, output = OUTPUT[name]
    assert run(ir).stdout == output


def test_upstream_reads_what_is_upgraded_and_it_needs_no_second_upgrade():
    upgraded = [upgrade(ir) for ir in EVERY]
    upstream("mlir-opt-22", "--split-input-file", text="\n// -----\n".join(upgraded))
    for text in upgraded:
        again = lower(text, "", emit=["upgraded"])
        assert (again.upgraded, again.diagnostics) == (text, [])


def test_upstream_runs_what_is_upgraded():
    passes = "lower-vector-multi-reduction,convert-vector-to-scf,convert-scf-to-cf,convert-func-to-llvm"
    upgraded = upgrade(OUTPUT["vectors"][0])
    assert (
        upstream_run(upgraded, f"{passes},convert-vector-to-llvm,convert-to-llvm,reconcile-unrealized-casts")
        == VECTORS_PRINT
    )


def test_upgrading_keeps_names_and_locations():
    for ir in (STD_2019, LOOPS_2021):
        assert set(re.findall(r"%\w+", ir)) <= set(re.findall(r"%\w+", upgrade(ir)))
    assert "%sum, %product = scf.parallel (%j)" in upgrade(LOOPS_2021)
    numbered = upgrade("""
        func @f(%0: memref<?xf32>) -> index {
          %1 = dim %0, 0 : memref<?xf32> loc("kernel.py":3:4)
          return %1 : index
        }""")
    assert '%1 = memref.dim %0, %c0 : memref<?xf32> loc("kernel.py":3:4)' in numbered


def test_what_was_stored_otherwise_keeps_its_meaning():
    upgraded = upgrade(ODDS_AND_ENDS)
    assert "(%p: !llvm.ptr<1>, %q: !llvm.ptr {llvm.noalias}," in upgraded
    assert "processor = thread_x" in upgraded
    assert "gpu.all_reduce minnumf %v uniform" in upgraded
    assert "memref.subview %m[2] [%n] [1]" in upgraded.replace("][", "] [")
    assert "assume_alignment" not in upgrade(LOOPS_2021)


def test_a_map_keeps_the_order_of_its_symbols():
    swapped = "memref<4xf32, affine_map<(d0)[s0, s1] -> (d0 * s0 + s1)>>"
    ordered = "memref<4xf32, affine_map<(d0)[s0, s1] -> (d0 * s1 + s0)>>"
    upgraded = upgrade(f"func @f({swapped}, {ordered})")
    assert f"({swapped}, memref<4xf32, strided<[?], offset: ?>>)" in upgraded


def test_each_spelling_warns_once_at_its_first_use():
    ir = "func @f(%a: i32) -> i32 {\n%b = addi %a, %a : i32\n%c = addi %b, %b : i32\nreturn %c : i32\n}"
    assert warnings(ir) == [
        (1, "'func' is an old spelling of 'func.func'"),
        (2, "'addi' is an old spelling of 'arith.addi'"),
    ]
    assert warnings(ir, allow_unregistered_dialects=True) == warnings(ir)


def test_retired_dialects_do_not_pass_for_unregistered_ones():
    ir = 'func.func @main() -> i32 {\n%a = "std.constant"() {value = 4 : i32} : () -> i32\nreturn %a : i32\n}'
    assert lower(ir, allow_unregistered_dialects=True, execute={}).execution.results == [4]


def test_every_old_name_leads_somewhere():
    assert [new for new in RENAMED.values() if not (new is END_MARKER or new in OPS or unsupported_advice(new))] == []


def test_strict_mode_reads_none_of_it():
    for ir in EVERY:
        assert [found.severity for found in respond(ir, legacy_syntax=False).diagnostics] == ["error"]


PRINTS = """
func.func private @print_memref_i32(memref<*xi32>)
func.func private @print_memref_1d_f32(memref<?xf32>)
memref.global @ints : memref<2xi32> = dense<[4, 5]>
memref.global @floats : memref<1xf32> = dense<1.5>
func.func @main() {
  %i = memref.get_global @ints : memref<2xi32>
  %unranked = memref.cast %i : memref<2xi32> to memref<*xi32>
  call @print_memref_i32(%unranked) : (memref<*xi32>) -> ()
  %f = memref.get_global @floats : memref<1xf32>
  %ranked = memref.cast %f : memref<1xf32> to memref<?xf32>
  call @print_memref_1d_f32(%ranked) : (memref<?xf32>) -> ()
  return
}"""


def test_old_runtime_names_resolve():
    assert re.findall(r"^\[.*\]$", run(PRINTS).stdout, re.MULTILINE) == ["[4,  5]", "[1.5]"]
    assert fails(PRINTS, legacy_syntax=False, execute={}).code == "unresolved_symbol"


def test_names_that_may_be_the_users_own_stay():
    assert "@print_memref_i32" in lower(PRINTS).llvm_ir
    defined = "func @print_f32(%x: f32) -> f32 { return %x : f32 }"
    assert run(defined, 2.0, entry="print_f32").results == [2.0]


def function(arguments, body, keyword="func.func"):
    return f"{keyword} @f({arguments}) {{\n{body}\nreturn\n}}"


@pytest.mark.parametrize(
    "ir",
    [
        "func.func @f(i32)",
        function("%a: i32", "%b = arith.addj %a, %a : i32"),
        function("%p: !llvm.ptr", "%v = llvm.load %p : !llvm.ptr"),
        function("%v: vector<4xf32>", "%x = vector.extract %v[0] : f64 from vector<4xf32>"),
        function("%m: memref<4x4xf32>", "%s = memref.subview %m[1][1][1] : memref<4x4xf32> to memref<1x4xf32>"),
        function("%m: memref<4xf32>", "%s = memref.subview %m[1][1][1] : memref<4xf32> to memref<?xf32, strided<[?]>>"),
        function("%m: memref<4xf32>", "%n = memref.dim %m, : memref<4xf32>"),
    ],
)
def test_an_error_in_modern_text_keeps_its_message(ir):
    assert respond(ir).diagnostics == respond(ir, legacy_syntax=False).diagnostics != []


def test_an_error_in_old_text_is_about_the_fault():
    error = fails(function("%a: i32", "%b = addi %a, %a : i32\n%c = muli %b, %d : i32", "func"))
    assert (error.line, error.code) == (3, "undefined_value")


@pytest.mark.parametrize(
    ("arguments", "body"),
    [
        (
            "%m: memref<2x2xf32>, %i: index, %x: f32, %k: vector<2x2xi1>",
            "%v = vector.transfer_read %m[%i, %i], %x, %k {permutation_map = affine_map<(i, j) -> (j, i)>}"
            " : memref<2x2xf32>, vector<2x2xf32>",
        ),
        (
            "%m: memref<2x2xf32>",
            "linalg.copy(%m, %m) {inputPermutation = affine_map<(i, j) -> (j, i)>} : memref<2x2xf32>, memref<2x2xf32>",
        ),
        ("%m: memref<?xf32>", "%e = memref.expand_shape %m [[0, 1]] : memref<?xf32> into memref<?x?xf32>"),
        ("%m: memref<8xf32>", "%s = subview %m[][][] : memref<8xf32> to memref<2xf32, offset: ?, strides: [1]>"),
        (
            "%m: memref<i32>, %x: i32",
            '%y = "memref.atomic_rmw"(%x, %m) <{kind = 2 : i64}> : (i32, memref<i32>) -> i32',
        ),
        ("%x: i32, %poison: i1", '%n = "llvm.intr.ctlz"(%x, %poison) : (i32, i1) -> i32'),
    ],
)
def test_a_meaning_with_no_counterpart_is_refused(arguments, body):
    error = fails(function(arguments, body, "func"))
    assert (error.code, error.line) == ("legacy_conflict", 2)


def test_deep_old_types_meet_the_nesting_limit():
    for type in ('!llvm<"' + "{" * 5000 + '">', "!llvm.ptr<" + "ptr<" * 5000, "!spv.struct<" * 5000):
        assert respond(f"func @f({type})").status == "limit_exceeded"


def test_a_fault_deep_in_types_is_found_without_going_back():
    assert fails("module attributes " + "{x.y = (memref<f32, " * 40 + "?").code == "syntax_error"


def damaged(ir, rng):
    tokens = list(filter(None, Source(ir).tokenize()))
    at = rng.randrange(len(tokens))
    alike = [token for token in tokens if token[0] == tokens[at][0] or (token[0] + tokens[at][0]).isalnum()]
    tokens[at : at + rng.choice((1, 1, 1, 2, 3))] = rng.choice(([], [rng.choice(alike)], [rng.choice(alike)]))
    return " ".join(tokens)


def test_damaged_programs_never_crash():
    rng = random.Random(7)
    for ir in [damaged(ir, rng) for ir in EVERY for _ in range(10)]:
        assert respond(ir, pipeline="", emit=["upgraded"]).status in ("ok", "compile_error"), ir
