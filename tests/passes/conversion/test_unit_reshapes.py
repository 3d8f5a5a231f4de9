"""A reshape that removes sizes of 1, or adds inner ones, computes no stride, as upstream."""

import numpy as np
import pytest

from support import run, transform


@pytest.mark.parametrize(("old", "new"), [("1x2x3", "1x2x1x3"), ("1x1x1x6", "1x6"), ("1x2x1x3", "2x1x3")])
def test_it_is_one_view(old, new):
    sizes = list(map(int, new.split("x")))
    shape = f"!tosa.shape<{len(sizes)}>"
    ir = f"""func.func @main(%x: tensor<{old}xi32>) -> tensor<{new}xi32> {{
      %shape = tosa.const_shape {{values = dense<{sizes}> : tensor<{len(sizes)}xindex>}} : () -> {shape}
      %y = tosa.reshape %x, %shape : (tensor<{old}xi32>, {shape}) -> tensor<{new}xi32>
      return %y : tensor<{new}xi32>
    }}"""
    pipeline = "func.func(tosa-to-tensor),one-shot-bufferize{bufferize-function-boundaries},expand-strided-metadata"
    assert "affine.apply" not in transform(ir, pipeline)
    numbers = np.arange(6)
    assert run(ir, numbers.reshape(list(map(int, old.split("x")))).tolist()).results == [
        numbers.reshape(sizes).tolist()
    ]
