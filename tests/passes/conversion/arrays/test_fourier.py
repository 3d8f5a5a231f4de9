"""The Fourier transform, against NumPy."""

import numpy as np
import pytest

from lowerdeck.dialects.builtin import CastOp
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.passes.conversion.arrays import FrontEnd, Lowerings
from lowerdeck.passes.conversion.arrays.fourier import fft
from lowerdeck.syntax.printer import PrintOptions, print_module
from support import lower, parsed


def lowered(type, dimensions, inverse=False):
    module = parsed(f"""
    func.func @main(%re: {type}, %im: {type}) -> ({type}, {type}) {{
      %r:2 = builtin.unrealized_conversion_cast %re, %im : {type}, {type} to {type}, {type}
      return %r#0, %r#1 : {type}, {type}
    }}""")
    lowerings = Lowerings()
    lowerings.on(CastOp)(lambda op, a, real, imag: fft(a, real, imag, dimensions, inverse=inverse))
    FrontEnd(module, SymbolTables(), lowerings).run()
    return print_module(module, PrintOptions())


@pytest.mark.parametrize(
    ("type", "shape", "dimensions", "inverse"),
    [
        ("tensor<12x1x35xf64>", (12, 1, 35), [0, 1, 2], False),
        ("tensor<2x134x3xf64>", (2, 134, 3), [1], True),
        ("tensor<?x?xf64>", (8, 5), [0, 1], False),
    ],
)
def test_transforms_agree_with_numpy(type, shape, dimensions, inverse):
    real, imag = np.random.default_rng(0).normal(size=(2, *shape))
    execute = {"entry": "main", "args": [real.tolist(), imag.tolist()]}
    got = np.array(
        lower(lowered(type, dimensions, inverse), execute=execute, target={"opt_level": 0}).execution.results
    )
    z = real + 1j * imag
    expected = np.fft.ifftn(z, axes=dimensions, norm="forward") if inverse else np.fft.fftn(z, axes=dimensions)
    np.testing.assert_allclose(got[0] + 1j * got[1], expected, atol=1e-13, rtol=0)


@pytest.mark.parametrize(("short", "long"), [(8, 3 << 20), (67, 1_000_003)])
def test_code_does_not_grow_with_the_length(short, long):
    assert len({lowered(f"tensor<{n}xf32>", [0]).count("\n") for n in (short, long)}) == 1
