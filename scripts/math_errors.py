"""Prints the largest error of each polynomial of approximate-math, in ULP, from code compiled with and without FMA.

Run it from the repository's root, on x86-64: PYTHONPATH=tests nice python scripts/math_errors.py [NAME...]
It tries every f32, which takes minutes a function, unless --stride is given. f64, and pairs of operands, are sampled.
"""

import argparse
import ctypes
import subprocess
import tempfile
from base64 import b64decode
from pathlib import Path

import numpy as np

import ulps
from support import lower

CHUNK = 1 << 14
PROCESSORS = ("native", "x86-64")


def compiled(name, dtype, cpu):
    """The function, on arrays of CHUNK elements."""
    element = f"f{np.finfo(dtype).bits}"
    buffer, operands = f"memref<{CHUNK}x{element}>", "%x, %y" if name in ulps.BINARY else "%x"
    ir = f"""
    func.func @apply(%out: {buffer}, %xs: {buffer}, %ys: {buffer}) {{
      affine.for %i = 0 to {CHUNK} {{
        %x = affine.load %xs[%i] : {buffer}
        %y = affine.load %ys[%i] : {buffer}
        %result = math.{name} {operands} : {element}
        affine.store %result, %out[%i] : {buffer}
      }}
      return
    }}"""
    pipeline = "approximate-math,convert-func-to-llvm{use-bare-ptr-memref-call-conv},auto"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "f.o").write_bytes(b64decode(lower(ir, pipeline, emit=["object"], target={"cpu": cpu}).object))
        subprocess.run(["cc", "-shared", "f.o", "-o", f"{name}-{element}-{cpu}.so"], cwd=folder, check=True)
        function = ctypes.CDLL(f"{folder}/{name}-{element}-{cpu}.so").apply

    def apply(x, y=None):
        out = np.empty_like(x)
        function(out.ctypes, x.ctypes, (x if y is None else y).ctypes)
        return out

    return apply


def chunks(name, dtype, options):
    rng = np.random.default_rng(0)
    if name in ulps.UNARY and dtype is np.float32:
        steps = np.arange(CHUNK, dtype=np.uint32) * options.stride
        for start in range(0, 1 << 32, CHUNK * options.stride):
            yield ((steps + np.uint32(start)).view(dtype),)
        return
    for _ in range(max(1, options.samples // CHUNK // (32 if name in ("erf", "erfc") else 1))):  # mpmath is slow
        yield [rng.permutation(ulps.sample(dtype, CHUNK, rng)) for _ in range(1 + (name in ulps.BINARY))]


def largest_errors(name, dtype, options):
    """For each processor, the error and its operands."""
    functions, worst = [compiled(name, dtype, cpu) for cpu in PROCESSORS], [(0.5, ())] * len(PROCESSORS)
    for operands in chunks(name, dtype, options):
        exact = ulps.reference(name, *operands)
        with np.errstate(all="ignore"):
            rounded = exact.astype(dtype).view(f"u{operands[0].itemsize}")
        for number, function in enumerate(functions):
            got = function(*operands)
            # Most results are the nearest float, or NaN, and need no measuring.
            (off,) = np.nonzero((got.view(rounded.dtype) != rounded) & ~(np.isnan(got) & np.isnan(exact)))
            if off.size and (found := ulps.errors(got[off], exact[off])).max() > worst[number][0]:
                worst[number] = float(found.max()), [float(each[off[found.argmax()]]) for each in operands]
    return worst


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=[*ulps.UNARY, *ulps.BINARY])
    parser.add_argument("--stride", type=int, default=1, help="try one f32 in this many")
    parser.add_argument("--samples", type=int, default=1 << 22)
    options = parser.parse_args()
    for name in options.names:
        for dtype in (np.float32,) if name in ulps.ONLY_IN_F32 else (np.float32, np.float64):
            worst = largest_errors(name, dtype, options)
            print(name, dtype.__name__, *(f"{error:.2f} at {at}" for error, at in worst), sep="\t", flush=True)
