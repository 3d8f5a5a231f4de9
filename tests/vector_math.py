"""Runs math ops over arrays, for the tests of passes/numerics/."""

import base64

import ml_dtypes
import numpy as np

import ulps
from support import encoded, lower

NAMES = {np.float16: "f16", np.float32: "f32", np.float64: "f64", ml_dtypes.bfloat16: "bf16"}


def evaluate(lines, x, y, *, lanes=8, pipeline="auto", **target):
    """The result of each line, an op on %x and %y of type T, for all the elements."""
    element = NAMES[x.dtype.type]
    buffer, table = f"memref<{len(x)}x{element}>", f"memref<{len(lines)}x{len(x)}x{element}>"
    type, dialect = (f"vector<{lanes}x{element}>", "vector") if lanes else (element, "memref")
    also = f", {type}" * bool(lanes)
    body = "".join(
        f"""%row{i} = arith.constant {i} : index
        {line.replace("%r", f"%r{i}").replace("%k", f"%k{i}").replace("T", type)}
        {dialect}.store %r{i}, %out[%row{i}, %i] : {table}{also}
        """
        for i, line in enumerate(lines)
    )
    ir = f"""
    func.func @main(%out: {table}, %xs: {buffer}, %ys: {buffer}) {{
      affine.for %i = 0 to {len(x)} step {lanes or 1} {{
        %x = {dialect}.load %xs[%i] : {buffer}{also}
        %y = {dialect}.load %ys[%i] : {buffer}{also}
        {body}
      }}
      return
    }}"""
    arrays = np.zeros((len(lines), len(x)), x.dtype), x, y
    args = [encoded(a, element) for a in arrays]
    execute = {"args": args, "arrays": "base64"}
    execution = lower(ir, pipeline, execute=execute, target={"math": "relaxed", **target}).execution
    return np.frombuffer(base64.b64decode(execution.args[0].base64), x.dtype).reshape(len(lines), -1)


def assert_within(bound, got, exact, *operands):
    found = ulps.errors(got, exact)
    assert found.max() <= bound, [each[found.argmax()] for each in (found, got, exact, *operands)]


def line(name):
    return f"%r = math.{name} %x{', %y' * (name in ulps.BINARY)} : T"
