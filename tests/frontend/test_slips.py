"""The mistakes that a new user makes, and the hint that each gets."""

import re

import pytest

from support import fails, respond

PARAMETERS = "%a: i32, %b: i64, %i: index, %x: f32, %d: f64, %m: memref<4x4xf32>, %c: i1, %v: vector<4xf32>"
TYPES = ["i1", "i8", "i32", "index", "f16", "f64", "si32", "vector<4xf32>", "vector<2x2xf32>", "vector<4xi8>"]
TYPES += ["memref<4xf32>", "memref<?xf32>", "memref<*xf32>", "memref<4xf32, 1>", "memref<4xf32, strided<[2]>>"]
TYPES += ["memref<4xindex>", "memref<4xi32>", "tensor<4xf32>", "!llvm.ptr", "complex<f32>"]


def function(body, results="", end="return"):
    return f"func.func private @g(memref<?x?xf32>)\nfunc.func @f({PARAMETERS}) {results} {{\n{body}\n{end}\n}}"


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("%0 = memref.load %m[%a, %a] : memref<4x4xf32>", "arith.index_cast %a : i32 to index"),
        ("%0 = arith.addi %a, %i : i32", "arith.index_cast %i : index to i32"),
        ("%0 = llvm.add %i, %i : index", "arith.index_cast %i : index to i64"),
        ("%0 = arith.addi %x, %x : f32", "use arith.addf"),
        ("%0 = arith.addi %v, %v : vector<4xf32>", "use arith.addf"),
        ("%0 = arith.addf %a, %a : i32", "use arith.addi"),
        ("%0 = arith.divf %a, %a : i32", "arith.divsi or arith.divui"),
        ("%0 = llvm.mul %x, %x : f32", "use llvm.fmul"),
        ("%0 = math.sqrt %a : i32", "arith.sitofp %a : i32 to f32"),
        ("%0 = arith.addi %a, %b : i64", "arith.extsi %a : i32 to i64 (arith.extui if unsigned)"),
        ("memref.store %d, %m[%i, %i] : memref<4x4xf32>", "arith.truncf %d : f64 to f32"),
        ("%0 = arith.addf %v, %x : vector<4xf32>", "vector.broadcast %x"),
        ("%0 = arith.extsi %a : i32 to index", "this cast is arith.index_cast"),
        ("%0 = arith.sitofp %i : index to f32", "arith.index_cast to i64, then arith.sitofp"),
        ("scf.if %a {\n}", "arith.cmpi ne, %a"),
        ("%0 = arith.constant 1 : f32", "write 1.0"),
        ("%0 = arith.constant 1.0 : i32", "drop the point"),
        ("%0 = arith.constant 1e-3 : f32", "1.0e-3"),
        ("%0 = arith.addi %a, 7 : i32", "arith.constant 7"),
        ("%0 = memref.load %m[%i] : memref<4x4xf32>", "%m[%i0, %i1], or make a view of rank 1 with memref.collapse"),
        ("%0 = affine.load %m[0, 0, 0] : memref<4x4xf32>", "memref.expand_shape"),
        ("%0 = memref.load %m[%i][%i] : memref<4x4xf32>", "one pair of brackets"),
        ("%0 = memref.load %m[0, 0] : memref<4x4xf32>", "arith.constant 0 : index"),
        ("%0 = scf.for %k = %i to %i step %i iter_args(%s = %x) -> f32 {\n}", "'scf.yield %value : f32'"),
        ("%0 = affine.for %k = 0 to 4 iter_args(%s = %x) -> f32 {\n}", "'affine.yield %value : f32'"),
        ("affine.for %k = 0 to 4 {\nscf.yield\n}", "ends with affine.yield"),
        ("scf.if %c {\n%1 = arith.addf %x, %x : f32\n}\n%2 = arith.addf %1, %x : f32", "scf.yield"),
        ("call @g(%m) : (memref<?x?xf32>) -> ()", "memref.cast %m : memref<4x4xf32> to memref<?x?xf32>"),
        ("call @g(%m) : (memref<4x4xf32>) -> ()", "memref.cast %m : memref<4x4xf32> to memref<?x?xf32>"),
        ("cf.br ^next(%a : i32)\n^next(%z: index):", "arith.index_cast %a"),
    ],
)
def test_a_slip_gets_a_hint_that_names_what_mends_it(body, advice):
    assert advice in fails(function(body)).hint


@pytest.mark.parametrize(
    ("results", "end", "advice"),
    [
        ("", "", "end it with 'return'"),
        ("-> i32", "", "end it with 'return %value : i32'"),
        ("-> (i32, f32)", "return", "'return %value1, %value2 : i32, f32'"),
        ("", "return %a : i32", "'-> (i32)'"),
        ("-> i32", "return %i : index", "arith.index_cast %i"),
    ],
)
def test_a_missing_or_wrong_return(results, end, advice):
    assert advice in fails(function("%0 = arith.addi %a, %a : i32", results, end)).hint


def test_each_cast_that_a_hint_spells_is_valid():
    spelt = 0
    for given in TYPES:
        for due in set(TYPES) - {given}:
            start = f"func.func @f(%x: {given}) -> {due} {{\n"
            hint = fails(f"{start}return %x : {due}\n}}", "", emit=[]).hint or ""
            if cast := re.match(r"convert it first: (.*?)(?: \(\S+ if unsigned\))?$", hint):
                assert respond(f"{start}%y = {cast[1]}\nreturn %y : {due}\n}}", pipeline="", emit=[]).status == "ok"
                spelt += 1
    assert spelt > 30


@pytest.mark.parametrize("legacy", [True, False])
@pytest.mark.parametrize("body", ["scf.if %c {\nreturn\n}", "scf.if %c {\nfunc.return %x : f32\n}"])
def test_a_return_inside_a_region_is_not_called_an_old_spelling(body, legacy):
    (error,) = respond(function(body), legacy_syntax=legacy).diagnostics
    assert error.line == 4
    assert "cannot return from inside a region" in error.hint


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (f"```mlir\n{function('')}\n```", 1, "Markdown"),
        (f"Here is the code:\r\n\r\n  ~~~\r\n{function('')}", 3, "Markdown"),
        ("$ build/bin/mlir-opt --cse a.mlir", 1, "shell command"),
        ("define i32 @main() {\n  ret i32 0\n}", 1, "LLVM IR"),
        ("ML\ufffdR\x0dMLIR22\x00", 1, "bytecode"),
    ],
)
def test_what_is_not_mlir_is_called_by_its_name(text, line, message):
    error = fails(text)
    assert (error.line, message in error.message, bool(error.hint)) == (line, True, True)
