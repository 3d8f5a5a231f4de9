"""Tensors and complex numbers as the arguments and results of a run."""

import numpy as np
import pytest

from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.types import F32, I32, FunctionType, MemRefType, TensorType
from lowerdeck.runtime import Entry
from lowerdeck.runtime.call import Call
from lowerdeck_api import ExecuteOptions, Limits
from support import encoded, fails, lower, run

UPSTREAM_STYLE = "one-shot-bufferize{bufferize-function-boundaries},auto"
IDENTITY_LAYOUTS = "bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
BUFFER = MemRefType((2,), F32)
VALUES = {
    "tensor<f32>": 1.5,
    "tensor<0x3xi32>": [],
    "tensor<2x0xf64>": [[], []],
    "tensor<?x?xi1>": [[True, False], [False, True]],
    "tensor<*xui8>": [[[255], [1]]],
    "tensor<*xi64>": 7,
    "tensor<2xsi4>": [-8, 7],
    "tensor<2xf16>": [0.5, "-inf"],
    "tensor<?xbf16>": [256.0],
    "tensor<2xf8E4M3FN>": [448.0, -0.125],
    "tensor<1xvector<2xi32>>": [[1, 2]],
    "complex<f32>": [1.0, "nan"],
    "complex<i8>": [-1, 2],
    "tensor<complex<f64>>": [1.0, 2.0],
    "tensor<2xcomplex<bf16>>": [[1.0, 2.0], [3.0, 4.0]],
    "tensor<?x2xcomplex<f32>>": [],
    "tensor<*xcomplex<f32>>": [[1.0, 2.0]],
    "tensor<*xcomplex<f64>>": [],
    "memref<2xcomplex<f64>, strided<[-3], offset: 3>>": [[1.0, 2.0], [3.0, 4.0]],
}


def identity(*types):
    names = [f"%a{index}" for index in range(len(types))]
    parameters = ", ".join(f"{name}: {type}" for name, type in zip(names, types, strict=True))
    listed = ", ".join(types)
    return f"func.func public @main({parameters}) -> ({listed}) {{ return {', '.join(names)} : {listed} }}"


@pytest.mark.parametrize(("pipeline", "checks"), [("auto", False), ("auto", True), (UPSTREAM_STYLE, False)])
def test_every_shape_and_element_type(pipeline, checks):
    execute = {"args": list(VALUES.values()), "checks": checks}
    response = lower(identity(*VALUES), pipeline, execute=execute, emit=["signatures"])
    assert response.diagnostics == []
    assert response.execution.results == list(VALUES.values())
    assert response.execution.args == [None if type.startswith("tensor") else sent for type, sent in VALUES.items()]
    assert response.signatures[0].results == list(VALUES)


def test_encoded_complex_numbers_are_laid_out_as_in_numpy():
    sent = encoded(np.array([[1 + 2j, 3 - 4j]], np.complex64), "complex<f32>")
    ir = identity("tensor<?x2xcomplex<f32>>")
    assert run(ir, sent).results == [[[[1, 2], [3, -4]]]]
    assert lower(ir, execute={"args": [sent], "arrays": "base64"}).execution.results[0].model_dump() == sent


@pytest.mark.parametrize("pipeline", ["auto", UPSTREAM_STYLE])
def test_a_result_may_be_a_strided_view(pipeline):
    ir = """func.func @main(%t: tensor<3x4xi32>) -> tensor<2x2xi32> {
      %r = tensor.extract_slice %t[1, 1] [2, 2] [1, 2] : tensor<3x4xi32> to tensor<2x2xi32>
      return %r : tensor<2x2xi32>
    }"""
    assert run(ir, np.arange(12).reshape(3, 4).tolist(), pipeline=pipeline).results == [[[5, 7], [9, 11]]]


def test_an_argument_takes_the_layout_that_it_was_bufferized_to():
    ir = """func.func @main(%t: tensor<3xi32> {bufferization.buffer_layout = affine_map<(i) -> (2 * i + 1)>}) -> i32 {
      %c2 = arith.constant 2 : index
      %x = tensor.extract %t[%c2] : tensor<3xi32>
      return %x : i32
    }"""
    assert run(ir, [4, 5, 6], pipeline=UPSTREAM_STYLE).results == [6]


@pytest.mark.parametrize(
    "lowered",
    [
        FunctionType((BUFFER,), ()),
        FunctionType((BUFFER, BUFFER), ()),
        FunctionType((BUFFER,), (MemRefType((2,), I32),)),
        FunctionType((MemRefType((3,), F32),), (BUFFER,)),
    ],
    ids=str,
)
def test_a_signature_that_the_passes_changed_is_refused(lowered):
    tensors = [TensorType((2,), F32)]
    with pytest.raises(CompileError, match=r"changed the type of 'main' from \(tensor<2xf32>\) -> tensor<2xf32> to"):
        Call(Entry("main", None, tensors, tensors, lowered_type=lowered), ExecuteOptions(args=[[1, 2]]), Limits())


@pytest.mark.parametrize("change", ["drop-equivalent-buffer-results", "buffer-results-to-out-params"])
def test_a_pipeline_that_moves_the_results_is_refused(change):
    pipeline = f"one-shot-bufferize{{{IDENTITY_LAYOUTS}}},{change},auto"
    error = fails(identity("tensor<2xf32>").replace("public", "private"), pipeline, execute={"args": [[1, 2]]})
    assert (error.code, error.line) == ("bad_entry", 1)
    assert "changed the type of 'main'" in error.message


@pytest.mark.parametrize("opt_level", [0, 2])
def test_many_results(opt_level):
    values = [[n] for n in range(40)]
    assert run(identity(*["tensor<1xi32>"] * 40), *values, opt_level=opt_level).results == values


def test_a_fault_in_an_entry_with_many_results_keeps_its_line():
    ir = identity("i1", *["tensor<1xi32>"] * 40).replace("{ return", '{\n\n cf.assert %a0, "no"\n return')
    error = fails(ir, execute={"args": [False, *[[1]] * 40]})
    assert (error.code, error.line) == ("assertion_failed", 3)


@pytest.mark.parametrize(
    ("type", "value", "message"),
    [
        ("tensor<2xf32>", [1, 2, 3], "(tensor<2xf32>): expected shape 2, got shape 3"),
        ("tensor<2xcomplex<f32>>", [1, 2], "expected shape 2x2, got shape 2: a complex number is written [re, im]"),
        ("tensor<*xcomplex<f32>>", 1, "a complex number is written [re, im]"),
        ("tensor<1xcomplex<f32>>", [[1, 1e300]], "at [0, 1], 1e+300 is outside the range of f32"),
        ("tensor<1xcomplex<f32>>", encoded(np.zeros(1), "f64"), "expected dtype 'complex<f32>', got 'f64'"),
    ],
)
def test_a_bad_argument_is_described_as_written(type, value, message):
    error = fails(identity(type), execute={"args": [value]})
    assert error.code == "bad_argument"
    assert message in error.message
