"""A call of a loaded program through the SDK, against its kernel's own time and against compiling at every call."""

import statistics

import numpy as np

from benchmarks.harness import median_ms, print_table, serving
from lowerdeck_api import Client

SAXPY = """
func.func @main(%a: f32, %x: tensor<1024xf32>, %y: tensor<1024xf32>) -> tensor<1024xf32> {
  %spread = tensor.splat %a : tensor<1024xf32>
  %scaled = arith.mulf %spread, %x : tensor<1024xf32>
  %sum = arith.addf %scaled, %y : tensor<1024xf32>
  return %sum : tensor<1024xf32>
}"""


def main():
    x, y = np.random.default_rng(0).random((2, 1024), np.float32)
    with serving() as server, Client(server.url) as deck:
        program = deck.load(SAXPY)
        np.testing.assert_allclose(program(2.0, x, y), 2 * x + y, rtol=1e-6)
        kernel = statistics.median(program.run(args=[2.0, x, y], repeat=100).execution.times_ms)
        rows = [
            ("`program(...)`, 20 ms apart", *median_ms(lambda: program(2.0, x, y), repeat=101)),
            ("`program(...)`, back to back", *median_ms(lambda: program(2.0, x, y), repeat=301, pause_s=0)),
            ("`deck.run(...)`", *median_ms(lambda: deck.run(SAXPY, args=[2.0, x, y]))),
        ]
    print_table(["saxpy of 1,024", "ms", "ms over the kernel"], [(name, ms, ms - kernel) for name, ms in rows])


if __name__ == "__main__":
    main()
