"""A fault in a tensor program is reported at the user's op, in terms of tensors."""

import pytest

from passes.checks.checking import host, reports

ANY, GRID = "tensor<?xi32>", "tensor<?x?xi32>"
CASES = {
    "index 4 is outside dimension 0 of size 3": f"%r = tensor.insert %one into %a[%c4] : {ANY}",
    "index 3 is outside dimension 0 of size 3": (
        f"%e = tensor.extract %a[%c3] : {ANY}\n%r = tensor.splat %e[%c1] : {ANY}"
    ),
    "the slice runs from index 1 to 4, which is outside dimension 0 of size 3": (
        f"%r = tensor.extract_slice %a[1] [%c4] [1] : {ANY} to {ANY}"
    ),
    "the slice runs from index 2 to 3, which is outside dimension 0 of size 3": (
        f"%r = tensor.insert_slice %b into %a[2] [%c2] [1] : {ANY} into {ANY}"
    ),
    "dimension 0 of operand 0 has size 2, but dimension 0 of operand 1 has size 1": (
        f"%r = tensor.insert_slice %b into %a[0] [%c1] [1] : {ANY} into {ANY}"
    ),
    "dimension 0 of operand 0 has size 3, but dimension 0 of operand 1 has size 2": f"%r = arith.addi %a, %b : {ANY}",
    "dimension 1 of operand 0 has size 1, but dimension 1 of operand 1 has size 2": (
        f"%j = tensor.concat dim(0) %g, %h : ({GRID}, {GRID}) -> {GRID}\n"
        f"%r = tensor.collapse_shape %j [[0, 1]] : {GRID} into {ANY}"
    ),
    "dimension 0 has size 3, and is cast to size 2": (
        f"%s = tensor.cast %a : {ANY} to tensor<2xi32>\n"
        f"%r = tensor.concat dim(0) %s, %b : (tensor<2xi32>, {ANY}) -> {ANY}"
    ),
    "there is no dimension 1 in a tensor of rank 1": (
        f"%n = tensor.dim %a, %i : {ANY}\n%r = tensor.splat %one[%n] : {ANY}"
    ),
    "the tensor has 3 elements, and is given a shape of 2": (
        f"%r = tensor.reshape %a(%shape) : ({ANY}, tensor<1xi32>) -> {ANY}"
    ),
}


@pytest.mark.parametrize("message", CASES)
def test_a_fault_names_the_line_and_the_sizes(message):
    first, _, rest = CASES[message].partition("\n")
    parameters = f"%a: {ANY}, %b: {ANY}, %g: {GRID}, %h: {GRID}, %shape: tensor<1xi32>, %i: index"
    ir = host(f"{first} // here\n{rest}\nreturn %r : {ANY}", parameters, ANY)
    assert reports(ir, [1, 2, 3], [4, 5], [[1, 2]], [[3]], [2], 1, opt_level=0)[1:] == (message, ["here"])
