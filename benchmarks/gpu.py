"""Kernels on the cpu device, against the same work as plain scf loops. Both must give the same bits."""

import base64
import statistics
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table, serving

RUNS = 9
EXAMPLES = Path(__file__).parent.parent / "examples" / "gpu"

# Each works on a fresh copy, as a kernel does, and returns the seconds that its loops took.
_TIMED = """
func.func private @rtclock() -> f64
func.func @plain({parameters}) -> f64 {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim %out, %c0 : {type}
  %x = memref.alloc({sizes}) : {type}
  %y = memref.alloc({sizes}) : {type}
  memref.copy %in, %x : {type} to {type}
  memref.copy {second}, %y : {type} to {type}
  %start = func.call @rtclock() : () -> f64
  {loops}
  %end = func.call @rtclock() : () -> f64
  {after}
  %seconds = arith.subf %end, %start : f64
  return %seconds : f64
}}"""
SAXPY = _TIMED.format(
    parameters="%a: f32, %in: memref<?xf32>, %out: memref<?xf32>",
    type="memref<?xf32>",
    sizes="%n",
    second="%out",
    loops="""scf.for %i = %c0 to %n step %c1 {
      %xi = memref.load %x[%i] : memref<?xf32>
      %yi = memref.load %y[%i] : memref<?xf32>
      %scaled = arith.mulf %a, %xi : f32
      %sum = arith.addf %scaled, %yi : f32
      memref.store %sum, %y[%i] : memref<?xf32>
    }""",
    after="memref.copy %y, %out : memref<?xf32> to memref<?xf32>",
)
MATMUL = _TIMED.format(
    parameters="%in: memref<?x?xf32>, %other: memref<?x?xf32>, %out: memref<?x?xf32>",
    type="memref<?x?xf32>",
    sizes="%n, %n",
    second="%other",
    loops="""%zero = arith.constant 0.0 : f32
    scf.for %i = %c0 to %n step %c1 {
      scf.for %j = %c0 to %n step %c1 {
        %total = scf.for %k = %c0 to %n step %c1 iter_args(%partial = %zero) -> f32 {
          %left = memref.load %x[%i, %k] : memref<?x?xf32>
          %right = memref.load %y[%k, %j] : memref<?x?xf32>
          %product = arith.mulf %left, %right : f32
          %next = arith.addf %partial, %product : f32
          scf.yield %next : f32
        }
        memref.store %total, %out[%i, %j] : memref<?x?xf32>
      }
    }""",
    after="",
)
# The loop's bound is the same in every thread, but the compiler cannot prove it of one that uses a thread's id.
_HIDDEN_BOUND = """%none = arith.andi %x, %c16 : index
%bound = arith.addi %n, %none : index
%total = scf.for %start = %c0 to %bound"""


def _arrays(count, *shape):
    values = np.random.default_rng(0).random((count, *shape), np.float32)
    return [{"shape": shape, "dtype": "f32", "base64": base64.b64encode(each.tobytes()).decode()} for each in values]


def cases():
    """The title, the GPU program and its entry, the plain program, and the arguments."""
    saxpy, matmul = ((EXAMPLES / f"{name}.mlir").read_text() for name in ("saxpy", "tiled_matmul"))
    scheduled = matmul.replace("%total = scf.for %start = %c0 to %n", _HIDDEN_BOUND)
    assert scheduled != matmul
    yield "saxpy, 1M threads", saxpy, "saxpy", SAXPY, [2.0, *_arrays(2, 2**20)]
    for size in (256, 400):
        yield f"tiled matmul {size}", matmul, "matmul", MATMUL, _arrays(3, size, size)
    yield "tiled matmul 256, through the scheduler", scheduled, "matmul", MATMUL, _arrays(3, 256, 256)


def main():
    rows = []
    with serving() as server:
        for title, kernel, entry, plain, args in cases():
            kernel_ms, plain_ms = [], []
            for _ in range(RUNS):
                ours = server.compile(kernel, execute={"entry": entry, "args": args})["execution"]
                theirs = server.compile(plain, execute={"entry": "plain", "args": args})["execution"]
                if ours["args"] != theirs["args"]:
                    sys.exit(f"{title}: the results differ")
                kernel_ms.append(ours["kernel_ms"])
                plain_ms.append(theirs["results"][0] * 1000)
            times = statistics.median(kernel_ms), statistics.median(plain_ms)
            rows.append((title, *times, times[0] / times[1]))
    print_table(("Kernel", "cpu device, ms", "scf loops, ms", "Ratio"), rows)


if __name__ == "__main__":
    main()
