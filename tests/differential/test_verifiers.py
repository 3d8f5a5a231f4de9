"""Whatever we accept with no diagnostic, upstream accepts too."""

from pathlib import Path
from random import Random

import pytest

from dialects import test_affine, test_memref, test_scf
from differential.mutations import mutants, our_error, specimens, upstream_errors
from support import needs, respond, run

EXAMPLES = Path(__file__).parents[2] / "examples"

HEAD = """func.func @main(%four: memref<4xi32>, %some: memref<?xi32>, %x: i32, %p: i1) -> i32 {
  %grid = memref.alloca() : memref<4x2xi32>
"""
READ_SOME = "%r = affine.load %some[2] : memref<?xi32>"
FOUR, SOME, GRID = "%four : memref<4xi32>", "%some : memref<?xi32>", "%grid : memref<4x2xi32>"

# The slip is on the first line of each. They are run with [1, 2, 3, 4], [0, 0, 0, 0], 7 and true.
TOLERATED = [
    (f"affine.for %i = 0 to 4 {{ affine.store %x, %some[symbol(%i)] : memref<?xi32> }}\n{READ_SOME}", 7),
    ('%r = affine.parallel (%i) = (0) to (4) reduce ("maxs") -> i32 { affine.yield %x : i32 }', 7),
    ('%r = affine.parallel (%i) = (0) to (4) reduce ("xori") -> i32 { affine.yield %x : i32 }', 0),
    ("cf.cond_br %p weights([0, 0]), ^end(%x : i32), ^end(%x : i32)\n^end(%r: i32):", 7),
    ("%r = arith.constant {note = tensor<2xi8, strided<[2]>>} 5 : i32", 5),
    ('"cf.cond_br"(%p)[^a, ^a] <{operandSegmentSizes = array<i8: 1, 0, 0>}> : (i1) -> ()\n^a:\n' + READ_SOME, 0),
    (f"linalg.transpose ins({FOUR}) outs({SOME}) permutation = [0]\n{READ_SOME}", 3),
    (f"linalg.map {{math.ctpop}} ins({FOUR}) outs({SOME})\n{READ_SOME}", 2),
    (f"linalg.broadcast ins({SOME}) outs({GRID}) dimensions = [1]\n%r = affine.load %grid[2, 1] : memref<4x2xi32>", 0),
    (f"linalg.reduce {{arith.muli}} ins({GRID}) outs({SOME}) dimensions = [1]\n{READ_SOME}", 0),
]


def program(body):
    return f"{HEAD}{body}\nreturn %r : i32 }}\n"


@pytest.mark.parametrize(("body", "result"), TOLERATED)
def test_a_tolerated_slip_runs_with_one_warning_and_is_an_error_when_strict(body, result):
    response = respond(program(body), execute={"args": [[1, 2, 3, 4], [0] * 4, 7, True]}, target={"opt_level": 0})
    (warning,) = response.diagnostics
    assert (warning.code, warning.severity, warning.line) == ("upstream_invalid", "warning", 3)
    assert response.execution.results == [result]
    error = our_error(program(body))
    assert (error.code, error.line) == ("upstream_invalid", 3)


@needs("mlir-opt-22")
def test_upstream_refuses_each_tolerated_slip():
    assert None not in upstream_errors([program(body) for body, _ in TOLERATED])


def test_empty_branch_weights_are_no_weights():
    ir = program("cf.cond_br %p weights([]), ^end(%x : i32), ^end(%x : i32)\n^end(%r: i32):")
    assert run(ir, [0] * 4, [0], 7, True).results == [7]


@needs("mlir-opt-22")
def test_no_mutant_passes_here_and_fails_upstream():
    programs = [f"{each.HEAD}{each.EVERY_FORM} return }}" for each in (test_affine, test_scf, test_memref)]
    programs[-1] = test_memref.GLOBALS + programs[-1]
    for folder in ("", "gpu", "linalg", "vector"):
        programs += [path.read_text() for path in sorted((EXAMPLES / folder).glob("*.mlir"))]
    texts = mutants(Random(0), specimens(programs), 600)
    ours = [our_error(text) for text in texts]
    assert [error.message for error in ours if error is not None and error.code == "internal_error"] == []
    accepted = [text for text, error in zip(texts, ours, strict=True) if error is None]
    assert 50 < len(accepted) < 300
    assert [(error, text) for error, text in zip(upstream_errors(accepted), accepted, strict=True) if error] == []
