"""Invalid linalg is refused at the line at fault."""

import pytest

from support import fails

TYPES = {
    "a": "memref<2x3xf32>",
    "b": "memref<3x4xf32>",
    "c": "memref<2x4xf32>",
    "d": "memref<?x?xf32>",
    "v": "memref<3xf32>",
    "n": "memref<3xi32>",
    "x": "memref<1x8x1xf32>",
    "u": "memref<*xf32>",
    "t": "tensor<3xf32>",
    "s": "f32",
}


def operands(ins, outs):
    groups = (("ins", ins), ("outs", outs))
    return " ".join(
        f"{word}({', '.join(f'%{name}' for name in names)} : {', '.join(map(TYPES.get, names))})"
        for word, names in groups
        if names
    )


def maps(loops, *subscripts):
    return f"indexing_maps = [{', '.join(f'affine_map<{loops} -> ({each})>' for each in subscripts)}]"


def generic(loops, *subscripts, iterators='"parallel"', body="linalg.yield %p : f32", arguments="%p: f32, %q: f32"):
    traits = f"{{{maps(loops, *subscripts)}, iterator_types = [{iterators}]}}"
    return f"linalg.generic {traits} {operands('v', 'v')} {{ ^bb0({arguments}):\n{body} }}"


def function(op):
    return f"func.func @f({', '.join(f'%{name}: {type}' for name, type in TYPES.items())}) {{\n{op}\nreturn\n}}"


CASES = [
    (f"linalg.matmul {operands('aa', 'c')}", 2, "needs equal sizes"),
    (f"linalg.matmul {operands('db', 'a')}", 2, "needs equal sizes"),
    (f"linalg.matmul {operands('av', 'c')}", 2, "operand 1 to have rank 2"),
    (f"linalg.matmul {operands('a', 'c')}", 2, "takes 2 operands in 'ins'"),
    (f"linalg.matmul {maps('(i, j, k)', 'j, k', 'k, j', 'i, j')} {operands('dd', 'd')}", 2, "transpose or broadcast"),
    (f"linalg.matmul {maps('(i, j, k)', 'i, k')} {operands('dd', 'd')}", 2, "needs 3 indexing maps"),
    (f"linalg.matmul indexing_maps = 3 {operands('dd', 'd')}", 2, "attribute 'indexing_maps'"),
    (f"linalg.contract {operands('dd', 'd')}", 2, "needs 3 indexing maps"),
    (f"linalg.contract {maps('(i, j)', 'i, j', 'i, j', 'i, j')} {operands('dd', 'd')}", 2, "a loop to sum over"),
    (f"linalg.contract {maps('(i, j, k)', 'i, k', 'k, j', 'i')} {operands('dd', 'v')}", 2, "in one input only"),
    (f"linalg.conv_1d {operands('vv', 'v')}", 2, "reaches index 4"),
    (f"linalg.pooling_nwc_sum {{strides = dense<1> : tensor<2xi64>}} {operands('xv', 'x')}", 2, "tensor<1xi64>"),
    (f"linalg.add {operands('vn', 'v')}", 2, "needs inputs of (f32, f32)"),
    (f"linalg.exp {operands('n', 'n')}", 2, "cannot apply 'exp' to i32"),
    (f"linalg.elementwise {operands('v', 'v')}", 2, "needs the attribute 'kind'"),
    (f"linalg.fill {operands('s', 'n')}", 2, "element type, i32"),
    (f"linalg.fill {operands('s', 's')}", 2, "needs memrefs or tensors as its 'outs'"),
    (f"linalg.fill {operands('s', 'u')}", 2, "needs ranked memrefs"),
    (f"linalg.fill {operands('s', 'v')} -> f32", 2, "has no results"),
    (f"linalg.transpose {operands('d', 'd')} permutation = [1, 1]", 2, "different dimensions below 2"),
    (f"linalg.transpose {operands('a', 'a')} permutation = [1, 0]", 2, "needs equal sizes"),
    (f"linalg.broadcast {operands('v', 'a')} dimensions = [2]", 2, "different dimensions below 2"),
    (f"linalg.reduce {{ arith.addf }} {operands('a', 'v')} dimensions = [1]", 2, "needs equal sizes"),
    (f"linalg.map {{ arith.addf }} {operands('v', 'v')}", 2, "'arith.addf' takes 2 operands"),
    (f"linalg.map {operands('v', 'v')} (%p: f32) {{ linalg.yield %p : f32 }}", 2, "the output's element too"),
    (generic("(i)", "i"), 2, "an indexing map for each"),
    (generic("(i)[n]", "i", "i"), 2, "no symbols"),
    (generic("(i)", "i - 1", "i"), 2, "reaches index -1"),
    (generic("(i)", "i * 2", "0"), 2, "gives the size of loop d0"),
    (generic("(i)", "i", "i", iterators='"window"'), 2, "an iterator type is"),
    (generic("(i)", "i", "i", arguments="%p: f32"), 2, "needs a body that takes (f32, f32)"),
    (generic("(i)", "i", "i", body="linalg.yield"), 3, "hold (f32)"),
    (generic("(i)", "i", "i", body="%i = linalg.index 1 : index\nlinalg.yield %p : f32"), 3, "asks for loop 1"),
    ("%i = linalg.index 0 : index", 2, "inside the body of a linalg op"),
]


@pytest.mark.parametrize(("op", "line", "message"), CASES, ids=[case[2] for case in CASES])
def test_an_invalid_op_is_blamed(op, line, message):
    error = fails(function(op), "")
    assert message in error.message
    assert error.line == line


def test_too_many_loops_are_refused():
    type = f"memref<{'1x' * 65}f32>"
    error = fails(f"func.func @f(%m: {type}) {{\nlinalg.exp ins(%m : {type}) outs(%m : {type})\nreturn\n}}")
    assert (error.code, error.line) == ("limit_exceeded", 2)
