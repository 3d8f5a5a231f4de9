import re

import numpy as np
import pytest

from support import lower, transform

RELAXED = {"math": "relaxed"}


def loop(body, *carried):
    """A function of two buffers and an f32 in memory. The loop carries the named values, and yields NAME2 for each."""
    types = ", ".join(["f32"] * len(carried))
    return f"""
    func.func @main(%xs: memref<?xf32>, %ys: memref<?xf32>, %cell: memref<f32>) -> ({types}) {{
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %n = memref.dim %xs, %c0 : memref<?xf32>
      {", ".join(f"%{name}3" for name in carried)} = affine.for %i = 0 to %n
          iter_args({", ".join(f"%{name} = %zero" for name in carried)}) -> ({types}) {{
        %x = affine.load %xs[%i] : memref<?xf32>
        {body}
        affine.yield {", ".join(f"%{name}2" for name in carried)} : {types}
      }}
      return {", ".join(f"%{name}3" for name in carried)} : {types}
    }}"""


DOT = "%p = arith.mulf %x, %x : f32\n %s2 = arith.addf %s, %p : f32"
IN_MEMORY = """
    %old = memref.load %cell[] : memref<f32>
    %new = arith.subf %old, %x : f32
    memref.store %new, %cell[] : memref<f32>
    %s2 = arith.negf %zero : f32"""
TANH = "%s2 = arith.negf %zero : f32\n %y = math.tanh %x : f32\n affine.store %y, %ys[%i] : memref<?xf32>"
KAHAN = """
    %y = arith.subf %x, %c : f32
    %s2 = arith.addf %s, %y : f32
    %gain = arith.subf %s2, %s : f32
    %c2 = arith.subf %gain, %y : f32"""


@pytest.mark.parametrize(("body", "instruction"), [(DOT, "vfmadd"), (IN_MEMORY, "vsub"), (TANH, "vdiv")])
def test_loops_on_buffers_vectorize_only_when_relaxed(body, instruction):
    for math in ("relaxed", "auto"):
        target = {"math": math, "triple": "x86_64", "cpu": "x86-64-v3"}
        assembly = lower(loop(body, "s"), emit=["assembly"], target=target).assembly
        assert bool(re.search(rf"{instruction}\d*ps.*ymm", assembly)) == (math == "relaxed")


def test_a_compensated_sum_survives():
    xs = [2.0**24, *[1.0] * 1000]
    execution = lower(loop(KAHAN, "s", "c"), execute={"args": [xs, xs, 0.0]}, target=RELAXED).execution
    assert execution.results[0] == sum(xs) != np.cumsum(np.float32(xs))[-1]


@pytest.mark.parametrize(
    "body",
    [
        "%s2 = arith.subf %x, %s : f32",
        "%s2 = arith.addf %s, %s : f32",
        "%s2 = arith.addf %s, %x : f32\n affine.store %s2, %ys[%i] : memref<?xf32>",
        "%s2 = arith.negf %s : f32\n %y = memref.load %ys[%i] : memref<?xf32>\n %z = arith.addf %y, %x : f32\n"
        "memref.store %z, %ys[%i] : memref<?xf32>",
        "%p = arith.mulf %x, %x : f32\n %e = arith.subf %p, %x : f32\n %s2 = arith.divf %e, %p : f32",
    ],
    ids=["alternating", "doubling", "prefix sum", "elementwise", "shared product"],
)
def test_what_is_no_reduction_and_no_lone_product_gets_no_flag(body):
    assert "fastmath" not in transform(loop(body, "s"), "relax-arithmetic")
