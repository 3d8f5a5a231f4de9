"""What execute.checks costs: a run with them, against the same run without. Both must give the same bits."""

import sys

from benchmarks.gpu import EXAMPLES, _arrays
from benchmarks.harness import print_table, serving

RUNS = 7
SIZE = 256

_HOST = """
!matrix = memref<?x?xf32>
func.func @matmul(%a: !matrix, %b: !matrix, %c: !matrix) {{
  {}
  return
}}"""
LOOPS = _HOST.format("""%c0 = arith.constant 0 : index
  %n = memref.dim %a, %c0 : !matrix
  affine.for %i = 0 to %n {
    affine.for %j = 0 to %n {
      affine.for %k = 0 to %n {
        %left = affine.load %a[%i, %k] : !matrix
        %right = affine.load %b[%k, %j] : !matrix
        %so_far = affine.load %c[%i, %j] : !matrix
        %product = arith.mulf %left, %right : f32
        %sum = arith.addf %so_far, %product : f32
        affine.store %sum, %c[%i, %j] : !matrix
      }
    }
  }""")
LINALG = _HOST.format("linalg.matmul ins(%a, %b : !matrix, !matrix) outs(%c : !matrix)")


def cases():
    """The title, the program, its entry and its arguments."""
    matrices = _arrays(3, SIZE, SIZE)
    yield f"host matmul {SIZE}, loops", LOOPS, "matmul", matrices
    yield "host matmul 200, loops", LOOPS, "matmul", _arrays(3, 200, 200)  # whose plain run waits less for the caches
    yield f"host matmul {SIZE}, linalg.matmul", LINALG, "matmul", matrices
    yield f"tiled kernel {SIZE}", (EXAMPLES / "tiled_matmul.mlir").read_text(), "matmul", matrices
    yield "saxpy kernel, 1M threads", (EXAMPLES / "saxpy.mlir").read_text(), "saxpy", [2.0, *_arrays(2, 2**20)]


def main():
    rows = []
    with serving() as server:
        for title, ir, entry, args in cases():
            timings = {True: [], False: []}
            for _ in range(RUNS):
                replies = {
                    on: server.compile(ir, execute={"entry": entry, "args": args, "checks": on}) for on in timings
                }
                if (
                    replies[True]["diagnostics"]
                    or replies[True]["execution"]["args"] != replies[False]["execution"]["args"]
                ):
                    sys.exit(f"{title}: the checks changed the outcome")
                for on, reply in replies.items():
                    timings[on].append(reply["timings_ms"])
            # The minimum of each, since noise can only slow so short a run.
            checked, plain = (min(each["run"] for each in timings[on]) for on in timings)
            compiling = [min(sum(each.values()) - each["run"] for each in timings[on]) for on in timings]
            rows.append((title, checked, plain, checked / plain, compiling[0] / compiling[1]))
    print_table(("Program", "Checked, ms", "Plain, ms", "Ratio", "Ratio of compile times"), rows)


if __name__ == "__main__":
    main()
