import pytest

from support import assert_round_trips, fails, needs

HEAD = "func.func @f(%a: i32, %x: f32, %p: i1, %n: index) {"

EVERY_FORM = """
  scf.for %i = %n to %n step %n {} {user.note = 1}
  %0:2 = scf.for unsigned %i = %a to %a step %a iter_args(%u = %x, %v = %p) -> (f32, i1) : i32 {
    scf.yield %u, %v : f32, i1
  }
  scf.if %p {}
  scf.if %p {} else {} {user.note}
  %1 = scf.if %p -> f32 { scf.yield %x : f32 } else { scf.yield %0#0 : f32 }
  scf.while : () -> () { scf.condition(%p) } do { scf.yield }
  %2 = scf.while (%u = %a) : (i32) -> f32 { scf.condition(%p) %x : f32 } do {
  ^body(%v: f32):
    scf.yield %a : i32
  } attributes {user.note}
  %3 = scf.execute_region -> i32 no_inline {
    cf.br ^next(%a : i32)
  ^next(%u: i32):
    scf.yield %u : i32
  }
  scf.index_switch %n default { scf.yield }
  %4:2 = scf.index_switch %n {user.note} -> i32, f32
  case -1 { scf.yield %a, %x : i32, f32 }
  default { scf.yield %a, %x : i32, f32 }
  scf.parallel (%i, %j) = (%n, %n) to (%n, %n) step (%n, %n) {}
  %5:2 = scf.parallel (%i) = (%n) to (%n) step (%n) init (%a, %x) -> (i32, f32) {
    scf.reduce(%a, %x : i32, f32) {
    ^first(%u: i32, %v: i32):
      scf.reduce.return %u : i32
    }, {
    ^second(%u: f32, %v: f32):
      scf.reduce.return %v : f32
    }
  }
  scf.forall (%i, %j) in (%n, 4) {}
  scf.forall (%i) = (1) to (%n) step (2) { scf.forall.in_parallel {} }
"""

# Each is one or more lines, the line that is blamed, and part of the message.
INVALID = [
    ("scf.for %i = 0 to %n step %n {}", 1, "values, not numbers"),
    ("scf.for %i = %x to %x step %x : f32 {}", 1, "lower_bound"),
    ("%r = scf.for %i = %n to %n step %n iter_args(%u = %a) -> i32 {\n}", 1, "needs (i32) from scf.yield"),
    ("%r = scf.for %i = %n to %n step %n iter_args(%u = %a) -> (i32, i32) {}", 1, "lists 2 types"),
    ("%r = scf.if %p -> i32 {\nscf.yield %a : i32 }", 1, "needs an else region"),
    ("%r = scf.if %p -> i32 { scf.yield %a : i32 } else {\nscf.yield %x : f32 }", 1, "gets (f32)"),
    ("scf.if %p {\nscf.condition(%p) }", 2, "directly inside scf.while"),
    ("scf.while : () -> () {\nscf.yield } do { scf.yield }", 1, "must end with scf.condition"),
    ("%r = scf.while : () -> i32 { scf.condition(%p) %a : i32 } do { scf.yield }", 1, "second region"),
    ("scf.index_switch %n case 1 { scf.yield } case 1 { scf.yield } default { scf.yield }", 1, "more than once"),
    ("scf.execute_region {}", 1, "at least one block"),
    ("%z = arith.constant 0 : index\nscf.parallel (%i) = (%n) to (%n) step (%z) {}", 2, "positive steps"),
    ("scf.parallel (%i, %j) = (%n) to (%n) step (%n) {}", 1, "2 variables"),
    (
        "%r = scf.parallel (%i) = (%n) to (%n) step (%n) init (%a) -> i32 {\n"
        "scf.reduce(%a : i32) { ^merge(%u: i32, %v: i32):\nscf.reduce.return %x : f32 } }",
        3,
        "reduces i32",
    ),
    ("scf.forall (%i) in (4) { scf.forall.in_parallel {\nvector.print %a : i32 } }", 1, "shared tensor"),
]


@needs("mlir-opt-22")
def test_every_form_round_trips():
    assert_round_trips(f"{HEAD}{EVERY_FORM} return }}")


@pytest.mark.parametrize(("body", "line", "message"), INVALID)
def test_an_invalid_op_is_blamed_at_its_line(body, line, message):
    error = fails(f"{HEAD} {body}\nreturn }}")
    assert message in error.message
    assert error.line == line
