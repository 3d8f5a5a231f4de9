"""The syntax, rules and folds of arith, math, index and ub. Folds of constants are in tests/differential."""

import re

import pytest

from support import assert_round_trips, fails, needs, transform

ARGUMENTS = (
    "%b: i1, %i: i32, %j: i32, %l: i64, %n: index, %m: index, %h: f16, %x: f32, %y: f32, %d: f64, "
    "%vb: vector<4xi1>, %vi: vector<4xi32>, %vx: vector<4xf32>, %t: tensor<?xf32>, %mem: memref<4xi32>"
)


def function(body, result=None):
    """The body starts on line 2. With a `result` type, %r is returned."""
    arrow, returned = (f"-> {result}", f"%r : {result}") if result else ("", "")
    return f"func.func @f({ARGUMENTS}) {arrow} {{\n{body}\nreturn {returned}\n}}"


def canonical_ops(body, result):
    text = transform(function(body.replace("; ", "\n"), result), "canonicalize")
    return re.findall(r"= ((?:arith|math|index|ub)\.[\w.]+)", text)


@needs("mlir-opt-22")
def test_optional_syntax_round_trips():
    body = """
        %0 = arith.addf %x, %y fastmath<nnan,contract> {note = 1 : i8} : f32
        %1 = arith.cmpf ult, %vx, %vx fastmath<fast> : vector<4xf32>
        %2 = arith.trunci %l overflow<nuw> : i64 to i32
        %3 = arith.truncf %d upward fastmath<afn> : f64 to f32
        %4 = arith.extf %h fastmath<ninf> : f16 to f32
        %5 = arith.select %b, %mem, %mem : memref<4xi32>
        %6 = arith.select %vb, %vi, %vi : vector<4xi1>, vector<4xi32>
        %7 = arith.index_cast %mem : memref<4xi32> to memref<4xindex>
        %8 = math.exp %t fastmath<afn> : tensor<?xf32>
        %9 = math.clampf %x to [%x, %y] fastmath<nsz> : f32
        %10 = arith.constant dense<1.5> : vector<[4]xf32>
        %11 = arith.constant dense<7> : vector<i8>
        %12 = index.casts %n : index to si16
        %13 = ub.poison : vector<2x3xindex>
        %14 = ub.poison <#ub.poison> : memref<?xf32>
        ub.unreachable
      ^never:
    """
    assert_round_trips(function(body))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%r = arith.addi %x, %y : f32", "integer"),
        ("%r = arith.addf %i, %j : i32", "float"),
        ("%r = math.sqrt %i : i32", "float"),
        ("%r = math.ctpop %x : f32", "integer"),
        ("%r = arith.constant 1 : ui8", "signless"),
        ("%r = arith.constant dense<[1, 2]> : vector<[2]xi8>", "length is unknown"),
        ("%r = arith.extsi %l : i64 to i32", "wider"),
        ("%r = arith.extui %i : i32 to i32", "wider"),
        ("%r = arith.trunci %i : i32 to i64", "narrower"),
        ("%r = arith.extf %h : f16 to bf16", "wider"),
        ("%r = arith.extsi %i : i32 to index", "index"),
        ("%r = arith.sitofp %vi : vector<4xi32> to vector<2xf32>", "same shape"),
        ("%r = arith.index_cast %i : i32 to i64", "between index and an integer"),
        ("%r = index.castu %n : index to index", "between index and an integer"),
        ("%r = arith.bitcast %x : f32 to i64", "32 bits"),
        ("%r = arith.select %vb, %x, %y : vector<4xi1>, f32", "condition"),
        ("%r = math.fpowi %vx, %i : vector<4xf32>, i32", "same shape"),
        ("%r = arith.cmpi olt, %i, %j : i32", "slt"),
        ("%r = index.cmp lt(%n, %m)", "slt"),
        ("%r = arith.addf %x, %y fastmath<quick> : f32", "fast"),
        ("%r = arith.addi %i, %j overflow<wrap> : i32", "nsw"),
        ("%r:2 = arith.addui_extended %i, %j : i32, i32", "i1"),
    ],
)
def test_invalid_op_is_reported_at_its_line(line, message):
    error = fails(function(line))
    assert error.line == 2
    assert message in f"{error.message} {error.hint}"


@pytest.mark.parametrize(
    ("body", "result", "left"),
    [
        ("%c = arith.constant 0 : i32; %r = arith.addi %c, %i : i32", "i32", []),
        ("%s = arith.addi %i, %j : i32; %r = arith.subi %s, %j : i32", "i32", []),
        ("%s = arith.xori %i, %j : i32; %r = arith.xori %j, %s : i32", "i32", []),
        ("%r = arith.subi %vi, %vi : vector<4xi32>", "vector<4xi32>", ["arith.constant"]),
        ("%w = arith.extsi %i : i32 to i64; %r = arith.trunci %w : i64 to i32", "i32", []),
        ("%w = arith.index_cast %i : i32 to index; %r = arith.index_cast %w : index to i32", "i32", []),
        ("%w = arith.extf %h : f16 to f32; %r = arith.truncf %w : f32 to f16", "f16", []),
        ("%c = arith.constant -0.0 : f32; %r = arith.addf %x, %c : f32", "f32", []),
        ("%c = arith.cmpi eq, %i, %j : i32; %r = arith.select %c, %i, %j : i32", "i32", []),
        ("%p = ub.poison : i32; %r = arith.select %b, %p, %j : i32", "i32", []),
        ("%c = arith.constant 2.25 : f64; %r = math.sqrt %c : f64", "f64", ["arith.constant"]),
    ],
)
def test_folds(body, result, left):
    assert canonical_ops(body, result) == left


@pytest.mark.parametrize(
    ("body", "result", "kept"),
    [
        ("%c = arith.constant 0.0 : f32; %r = arith.addf %x, %c : f32", "f32", "arith.addf"),  # -0 + 0 is 0
        ("%c = arith.constant 0.0 : f32; %r = arith.mulf %x, %c : f32", "f32", "arith.mulf"),
        ("%r = arith.subf %x, %x : f32", "f32", "arith.subf"),
        ("%r = arith.cmpf oeq, %x, %x : f32", "i1", "arith.cmpf"),
        ("%c = arith.constant 0 : i32; %r = arith.divsi %c, %c : i32", "i32", "arith.divsi"),
        ("%c = arith.constant 32 : i32; %r = arith.shli %c, %c : i32", "i32", "arith.shli"),
        ("%c = arith.constant 3.0e9 : f32; %r = arith.fptosi %c : f32 to i32", "i32", "arith.fptosi"),
        ("%w = arith.truncf %d : f64 to f32; %r = arith.extf %w : f32 to f64", "f64", "arith.extf"),
        ("%w = index.casts %n : index to i16; %r = index.casts %w : i16 to index", "index", "index.casts"),
        # The answer depends on the width that index gets.
        ("%w = index.casts %l : i64 to index; %r = index.casts %w : index to i64", "i64", "index.casts"),
        ("%c = index.constant 4294967296; %z = index.constant 0; %r = index.cmp eq(%c, %z)", "i1", "index.cmp"),
        ("%r = index.sizeof", "index", "index.sizeof"),
    ],
)
def test_what_must_not_fold(body, result, kept):
    assert kept in canonical_ops(body, result)
