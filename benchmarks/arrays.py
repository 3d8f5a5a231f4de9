"""A 32 MB array to a program and back through the SDK, against the base64 encoding and decoding of its bytes."""

import base64
from functools import partial

import numpy as np

from benchmarks.harness import median_ms, print_table, serving
from lowerdeck_api import Client

ELEMENTS = 8_000_000
INCREMENT_FIRST = """
func.func @main(%m: memref<?xf32>) {
  %x = affine.load %m[0] : memref<?xf32>
  %one = arith.constant 1.0 : f32
  %y = arith.addf %x, %one : f32
  affine.store %y, %m[0] : memref<?xf32>
  return
}"""


def main():
    array = np.random.default_rng(0).random(ELEMENTS, np.float32)
    with serving("--workers", "1") as server, Client(server.url) as deck:
        program = deck.load(INCREMENT_FIRST)

        def round_trip(run, **options):
            array[1] += 1  # or the server would have the blob already
            return run(args=[array], **options).args[0]

        trips = {
            "`deck.run`, with its compile": partial(round_trip, partial(deck.run, INCREMENT_FIRST)),
            "`program.run`": partial(round_trip, program.run),
            "`program.run`, as blobs": partial(round_trip, program.run, arrays="blobs"),
        }
        for trip in trips.values():
            back = trip()
            assert back[0] == array[0] + 1
            assert np.array_equal(back[1:], array[1:])
        times = median_ms(lambda: base64.b64decode(base64.b64encode(array.data)), *trips.values(), pause_s=0.2)
    rows = zip(["base64, there and back", *trips], times, strict=True)
    print_table(["32 MB", "ms", "Ratio to base64"], [(name, ms, ms / times[0]) for name, ms in rows])


if __name__ == "__main__":
    main()
