"""The matmul of examples/linalg/scheduled_matmul.mlir, before and after its schedule. All must give the same bits."""

import statistics
import sys
from pathlib import Path

from benchmarks.harness import EXPLICIT, print_table, serving, upstream_run

EXAMPLE = Path(__file__).parent.parent / "examples/linalg/scheduled_matmul.mlir"
CALLS, RUNS = 8, 5
SCHEDULE = "transform-interpreter,test-transform-dialect-erase-schedule"
LOWER = (
    "one-shot-bufferize=bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map,"
    f"convert-linalg-to-loops,convert-vector-to-scf,{EXPLICIT},convert-ub-to-llvm,reconcile-unrealized-casts"
)
_CALL = "%product = func.call @matmul(%a, %b, %c) : (!matrix, !matrix, !matrix) -> !matrix"
_TIMED = f"""%start = func.call @rtclock() : () -> f64
  %first = arith.constant 0 : index
  %calls = arith.constant {CALLS} : index
  %one = arith.constant 1 : index
  %product = scf.for %call = %first to %calls step %one iter_args(%sum = %c) -> !matrix {{
    %next = func.call @matmul(%a, %b, %sum) : (!matrix, !matrix, !matrix) -> !matrix
    scf.yield %next : !matrix
  }}
  %end = func.call @rtclock() : () -> f64
  %seconds = arith.subf %end, %start : f64
  vector.print %seconds : f64"""


def main():
    ir = EXAMPLE.read_text().replace(_CALL, _TIMED) + "func.func private @rtclock() -> f64\n"
    erase = SCHEDULE.partition(",")[2]
    with serving() as server:

        def ours(pipeline):
            return server.compile(ir, pipeline=pipeline, execute={}, target={"opt_level": 3})["execution"]["stdout"]

        sides = {
            "mlir-runner-22 -O3, no schedule": lambda: upstream_run(ir, f"{erase},{LOWER}"),
            "mlir-runner-22 -O3, with the schedule": lambda: upstream_run(ir, f"{SCHEDULE},{LOWER}"),
            "Lowerdeck, `auto` alone": lambda: ours(f"{erase},auto"),
            "Lowerdeck, with the schedule": lambda: ours(f"{SCHEDULE},auto"),
        }
        rounds = [[side().split() for side in sides.values()] for _ in range(RUNS)]
    if len({digest for outputs in rounds for _, digest in outputs}) != 1:
        sys.exit("the results differ")
    times = [
        statistics.median(float(seconds) for seconds, _ in side) * 1000 / CALLS for side in zip(*rounds, strict=True)
    ]
    rows = [(title, ms, times[0] / ms) for title, ms in zip(sides, times, strict=True)]
    print_table(("matmul 256", "ms", "Times as fast as the first"), rows)


if __name__ == "__main__":
    main()
