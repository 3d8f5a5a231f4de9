"""The verifiers of tensor ops accept and refuse what upstream's do."""

import re
import subprocess

import pytest

from lowerdeck.ir.diagnostics import CompileError
from support import needs, parsed, run

BODY = "{ ^bb0(%p: index): tensor.yield %f : f32 }"
VALID = f"""tensor.cast %u : T<*> to T<*>
tensor.bitcast %a : T<4> to tensor<?xui32>
tensor.extract_slice %a[3][2][-1] : T<4> to T<2>
tensor.extract_slice %a[%i][9][1] : T<4> to T<9>
tensor.expand_shape %a [[0, 1]] output_shape [%i, 2] : T<4> into T<2x2>
tensor.collapse_shape %d [] : T<?> into tensor<f32>
tensor.concat dim(0) %a, %a : (T<4>, T<4>) -> T<?>
tensor.pad %a low[%i] high[1] {BODY} : T<4> to T<2>
linalg.pack %d inner_dims_pos = [0] inner_tiles = [6] into %m : T<?> -> T<4x6>""".splitlines()
INVALID = f"""tensor.cast %a : T<4> to T<5>
tensor.bitcast %a : T<4> to tensor<4xi16>
tensor.empty(%i) : T<4>
tensor.extract %m[%i] : T<4x6>
tensor.extract_slice %a[4][0][1] : T<4> to T<0>
tensor.extract_slice %a[0][2][1] : T<4> to T<?>
tensor.insert_slice %a into %m[0, 3][1, 4][1, 1] : T<4> into T<4x6>
tensor.expand_shape %a [[0, 1]] output_shape [%i, 2] : T<4> into T<?x2>
tensor.collapse_shape %m [[1, 0]] : T<4x6> into T<24>
tensor.concat dim(0) %m, %m : (T<4x6>, T<4x6>) -> T<8x5>
tensor.pad %a low[1] high[1] {BODY} : T<4> to T<?>
tensor.generate {BODY} : tensor<4xi32>
tensor.from_elements %f : T<2>
linalg.softmax dimension(1) ins(%a : T<4>) outs(%a : T<4>) -> T<4>
linalg.pack %a padding_value(%f : f32) inner_dims_pos = [0] inner_tiles = [6] into %m : T<4> -> T<4x6>
linalg.unpack %m inner_dims_pos = [0] inner_tiles = [%i] into %d : T<4x6> -> T<?>""".splitlines()


def expanded(text):
    return re.sub(r"T<([^>]*)>", r"tensor<\1xf32>", text)


def is_accepted(ir):
    try:
        parsed(ir)
    except CompileError:
        return False
    return True


@needs("mlir-opt-22")
@pytest.mark.parametrize("op", VALID + INVALID)
def test_agrees_with_upstream(op):
    ir = expanded(f"func.func @f(%a: T<4>, %d: T<?>, %m: T<4x6>, %u: T<*>, %i: index, %f: f32) {{ %r = {op} return }}")
    upstream = subprocess.run(["mlir-opt-22"], input=ir, text=True, capture_output=True, check=False)
    assert is_accepted(ir) == (upstream.returncode == 0) == (op in VALID)


@pytest.mark.parametrize("pipeline", ["auto", "canonicalize,auto"])
def test_fixed_sizes_that_are_written_as_dynamic_run(pipeline):
    ir = """func.func @main(%d: T<?>, %a: T<2>, %one: index) -> (T<?x?>, T<1x2>) {
      %z = tensor.collapse_shape %d [] : T<?> into tensor<f32>
      %r = tensor.expand_shape %z [] output_shape [%one, %one] : tensor<f32> into T<?x?>
      %s = tensor.expand_shape %a [[0, 1]] output_shape [%one, 2] : T<2> into T<1x2>
      return %r, %s : T<?x?>, T<1x2>
    }"""
    assert run(expanded(ir), [5.0], [1.0, 2.0], 1, pipeline=pipeline).results == [[[5.0]], [[1.0, 2.0]]]
