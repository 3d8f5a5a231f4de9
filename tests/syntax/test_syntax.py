"""The parser, the printer and the verifier, and how their errors are shown."""

import random
import re

import pytest

from support import assert_round_trips, fails, lower, respond, run, transform

ATTRIBUTES = r"""
#shift = affine_map<(d0, d1)[s0] -> (d0 floordiv 2 + s0, (d1 - 1) mod 3, d0 ceildiv 4 * -2)>
#inside = affine_set<(d0)[s0] : (d0 >= 0, s0 - d0 - 1 >= 0, d0 mod 2 == 0)>
!pair = tuple<complex<f32>, none>
module @outer attributes {
  x.numbers = [1, -2 : i8, 255 : ui8, 0x10 : index, 1.5, 1.0e-40 : f32, 0x7FC0 : bf16, true, unit],
  x.text = "tab\t \"quoted\" \E2\82\AC \FF",
  x.maps = {a = #shift, "b c" = #inside, d = strided<[?, 1], offset: 4>},
  x.arrays = [array<i32: 1, -2>, array<f64: 0.5>, array<i1: true>, array<i8>],
  x.dense = [dense<[[1, 2], [3, 4]]> : tensor<2x2xi4>, dense<0.25> : vector<3xf16>],
  x.bytes = dense<"0x01000200"> : tensor<2xi16>,
  x.types = [!pair, memref<?x0x4xf32, 3>, memref<*xi1>, tensor<*xf64>, vector<f32>, (i1, si3) -> (() -> index)],
  x.symbol = @a::@"b c"
} {
}
"""
CONTROL = """\
func.func private @external(i32 {x.note}) -> (f32 {x.note = 1})
func.func @collatz(%start: i32) -> (i32, i1) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %positive = arith.cmpi sgt, %start, %c0 : i32
  cf.assert %positive, "start above zero"
  cf.br ^test(%start, %c0 : i32, i32)
^step:
  %odd = arith.andi %n, %c1 : i32
  %more = arith.addi %steps, %c1 : i32
  %half = arith.shrui %n, %c1 : i32
  %triple = arith.muli %n, %c3 : i32
  %up = arith.addi %triple, %c1 : i32
  cf.switch %odd : i32, [
    default: ^test(%up, %more : i32, i32),
    0: ^test(%half, %more : i32, i32)
  ]
^test(%n: i32, %steps: i32):
  %done = arith.cmpi eq, %n, %c1 : i32
  cf.cond_br %done, ^end, ^step
^end:
  return %steps, %done : i32, i1
}
func.func @main(%n: i32) -> i32 {
  %f = constant @collatz : (i32) -> (i32, i1)
  %both:2 = call_indirect %f(%n) : (i32) -> (i32, i1) loc("elsewhere.py":3:1)
  return %both#0 : i32
}
"""


@pytest.mark.parametrize("ir", [ATTRIBUTES, CONTROL, ""], ids=["attributes", "control", "empty"])
def test_round_trips(ir):
    assert_round_trips(ir)


def test_blocks_may_come_in_any_order():
    assert run(CONTROL, 27).results == [111]


def test_a_failed_assertion_has_its_message_and_line():
    error = fails(CONTROL, execute={"args": [0]})
    assert (error.code, error.line, error.stage) == ("assertion_failed", 7, "run")
    assert "start above zero" in error.message


def test_locations_are_kept_until_they_are_stripped():
    assert 'loc("elsewhere.py":3:1)' in transform(CONTROL, "--mlir-print-debuginfo --cse")
    assert "elsewhere" not in transform(CONTROL, "--mlir-print-debuginfo --strip-debuginfo")


def test_unregistered_ops_are_kept_on_request():
    ir = '%0 = "toy.make"() <{size = 2}> ({\n^bb0(%a: !toy.box<[3, ">"]>):\n}) {tag = #toy.tag<1>} : () -> i1'
    assert fails(ir, "").line == 1
    printed = transform(ir, "", allow_unregistered_dialects=True)
    assert all(part in printed for part in ('!toy.box<[3, ">"]>', "#toy.tag<1>", "<{size = 2 : i64}>"))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("  ", "\t"),
        lambda text: text.replace("\n", " // größe 大きさ\n"),
        str.rstrip,
    ],
    ids=["bom", "crlf", "cr", "tabs", "comments", "no-final-newline"],
)
def test_a_file_as_users_save_it_gives_the_same_result(save):
    assert lower(save(CONTROL)).llvm_ir == lower(CONTROL).llvm_ir
    assert fails(save(CONTROL.replace("%c3 : i32", "%c4 : i32"))).line == 13


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("%x = arith.subii %a, %a : i32", "'arith.subi'"),
        ("%x = arith.addi %a, %nothing : i32", "%nothing"),
        ("%x = arith.addi %a, %a : i64", "i32"),
        ("%a = arith.addi %a, %a : i32", "%a"),
        ("%x = arith.addi %x, %a : i32", "dominate"),
        ("%x:2 = arith.addi %a, %a : i32", "result"),
        ("%x = arith.constant 300 : i8", "i8"),
        ("%x = arith.constant dense<[1, 2]> : vector<3xi8>", "shape"),
        ('vector.print str "unclosed', "string"),
        ("cf.br ^nowhere", "^nowhere"),
        ("call @g() : () -> ()", "declare @g"),
        ("call @f() : () -> ()", "(i32) -> ()"),
        ("%x = memref.alloc() : memref<?xf32>", "dynamic"),
        ("sparse_tensor.yield", "dense"),
        ("%x = arith.constant “1” : i32", "U+201C"),
        ("%x = arith.constant 1 : !missing", "!missing"),
    ],
)
def test_an_error_names_its_line_and_its_cause(body, words):
    error = fails(f"func.func @f(%a: i32) {{\n  {body}\n  return\n}}", "")
    assert error.line == 2
    assert words in f"{error.message} {error.hint}"


def test_a_diagnostic_shows_the_line_a_caret_and_its_notes():
    error = fails("func.func private @f()\n\tfunc.func private @f()", filename="twice.mlir")
    assert error.rendered.splitlines() == [
        "twice.mlir:2:2: error: @f is defined twice",
        "\tfunc.func private @f()",
        "\t^",
        "twice.mlir:1:1: note: the first definition is here",
        "func.func private @f()",
        "^",
    ]


def test_a_diagnostic_holds_no_control_characters_and_no_whole_long_line():
    error = fails(" " * 100_000 + "\x1b[2J oops" + " " * 100_000, filename="a\nb\x07.mlir")
    assert error.column == 100_001
    assert len(error.rendered) < 600
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", error.rendered)
    assert error.rendered.startswith("a\\nb\\x07.mlir:1:100001: error:")


def test_damaged_programs_never_cause_an_internal_error():
    chance = random.Random(7)
    tokens = [re.findall(r"\s+|[\w%^@#!.]+|.", text) for text in (ATTRIBUTES, CONTROL)]
    for _ in range(1500):
        damaged = list(chance.choice(tokens))
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(len(damaged))] = chance.choice(["", "0", "-1", chance.choice(damaged)])
        response = respond("".join(damaged), verify_each=False)
        assert response.status != "internal_error", "".join(damaged)
        assert all(diagnostic.line for diagnostic in response.diagnostics), response.diagnostics
