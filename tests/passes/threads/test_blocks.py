"""The cpu device spreads blocks over threads only where that keeps the results that they give in order."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest

from lowerdeck.codegen.block_accesses import BlockAccesses, Buffer, independent_axes
from support import lower

EXAMPLES = Path(__file__).parents[3] / "examples" / "gpu"


def test_an_axis_is_independent_only_if_its_blocks_touch_no_element_in_common():
    rng, independent = random.Random(0), 0
    variables = ("block.0", "block.1", "thread.0", "loop.0")
    for _ in range(3000):
        counts = [rng.randint(1, 3) for _ in variables]
        shared = [rng.choice((0, 1, -1, 2, 3, 4, 6, 9, -12, 27)) for _ in variables]
        forms = [[rng.choice((each, each, each, 1)) for each in shared] for _ in range(rng.randint(1, 2))]
        constants = [rng.randint(0, 1) for _ in forms]
        subscripts = [
            [(constant, []), *((factor, [name]) for factor, name in zip(form, variables, strict=True))]
            for form, constant in zip(forms, constants, strict=True)
        ]
        loops = rng.choice(({}, {"loop.0": ([(counts[3], [])], [(1, [])])}))
        accesses = BlockAccesses(1, [Buffer(0, 1, 4, [subscripts])], loops, [8] * 5)
        for axis in independent_axes(accesses, [0, 0, 0, 1000, 1], [*counts[:2], 1], [counts[2], 1, 1]):
            independent, owners = independent + 1, {}
            for point, (form, constant) in itertools.product(np.ndindex(*counts), zip(forms, constants, strict=True)):
                assert owners.setdefault(constant + int(np.dot(form, point)), point[axis]) == point[axis]
    assert independent > 300


@pytest.mark.parametrize(
    ("written", "read", "axes"),
    [
        ([0, 0, 0, 8, 1], [0, 32, 0, 8, 1], [0]),
        ([0, 0, 0, 8, 1], [0, 56, 0, 8, -1], []),
        ([0, 0, 0, 8, 0], [0, 99, 0, 8, 1], []),
    ],
    ids=["adjacent", "overlapping backwards", "broadcast"],
)
def test_a_written_buffer_must_overlap_nothing(written, read, axes):
    accesses = BlockAccesses(1, [Buffer(0, 1, 4, [[[(1, ["block.0"])]]]), Buffer(5, 1, 4, None)], {}, [8] * 10)
    assert independent_axes(accesses, written + read, [8, 1, 1], [1, 1, 1]) == axes


def launching(body, source="%a"):
    """Each thread of 4,099 blocks runs the body on %a and %b, which is `source` seen from the host."""
    return f"""
    func.func private @run(%a: memref<?xi32>, %b: memref<?xi32>) {{
      %c1 = arith.constant 1 : index
      %c64 = arith.constant 64 : index
      %blocks = arith.constant 4099 : index
      gpu.launch blocks(%x, %y, %z) in (%gx = %blocks, %gy = %c1, %gz = %c1)
                 threads(%t, %u, %v) in (%bx = %c64, %by = %c1, %bz = %c1) {{
        %base = arith.muli %x, %bx : index
        %i = arith.addi %base, %t : index
        %next = arith.addi %i, %c64 : index
        %k = arith.index_cast %i : index to i32
        {body}
        gpu.terminator
      }}
      return
    }}
    func.func @main() -> i32 {{
      %zero = arith.constant 0 : i32
      %p = arith.constant 1000003 : i32
      %n = arith.constant 600000 : index
      %a = memref.alloc(%n) : memref<?xi32>
      %other = memref.alloc(%n) : memref<?xi32>
      affine.for %i = 0 to %n {{
        affine.store %p, %a[%i] : memref<?xi32>
        affine.store %p, %other[%i] : memref<?xi32>
      }}
      call @run(%a, {source}) : (memref<?xi32>, memref<?xi32>) -> ()
      %hash = affine.for %i = 0 to %n iter_args(%s = %zero) -> i32 {{
        %v = affine.load %a[%i] : memref<?xi32>
        %t = arith.muli %s, %p : i32
        %u = arith.addi %t, %v : i32
        affine.yield %u : i32
      }}
      return %hash : i32
    }}"""


def adding(read, written):
    return f"""%w = memref.load {read} : memref<?xi32>
      %sum = arith.addi %w, %k : i32
      memref.store %sum, {written} : memref<?xi32>"""


KERNELS = {
    "independent": (launching(adding("%b[%i]", "%a[%next]"), "%other"), True),
    "a chain through the same buffer": (launching(adding("%a[%i]", "%a[%next]")), True),
    "a chain through an alias": (launching(adding("%b[%i]", "%a[%next]")), True),
    "a race": (launching(adding("%a[%t]", "%a[%t]")), False),
}


@pytest.mark.parametrize(("ir", "is_described"), KERNELS.values(), ids=KERNELS)
def test_results_are_those_of_blocks_in_order(ir, is_described):
    response = lower(ir, execute={}, target={"opt_level": 1}, emit=["remarks"])
    assert "gpu-describe-block-accesses" in response.pipeline
    assert all(remark.kind != "not_threaded" for remark in response.remarks) == is_described
    assert response.execution.results == lower(ir, execute={}, target={"opt_level": 0}).execution.results


def test_each_thread_has_its_own_shared_memory():
    a, b = np.random.default_rng(0).integers(0, 9, (2, 160, 160)).astype(float)
    execute = {"entry": "matmul", "args": [a.tolist(), b.tolist(), (a * 0).tolist()]}
    response = lower((EXAMPLES / "tiled_matmul.mlir").read_text(), execute=execute, emit=["trace"])
    assert any("llvm.intr.umin" in step.mlir for step in response.trace if step.pass_name == "convert-gpu-to-cpu")
    assert response.execution.args[2] == (a @ b).tolist()
