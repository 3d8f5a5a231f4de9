"""A 32 MB array to a program and back through the SDK, against the base64 encoding and decoding of its bytes."""

import base64
import time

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
    client_ms = []
    with serving("--workers", "1") as server, Client(server.url) as deck:

        def round_trip():
            array[1] += 1  # or the server would have the blob already
            start = time.process_time()
            back = deck.run(INCREMENT_FIRST, args=[array]).args[0]
            client_ms.append((time.process_time() - start) * 1000)
            return back

        back = round_trip()
        assert back[0] == array[0] + 1
        assert np.array_equal(back[1:], array[1:])
        codec, whole = median_ms(lambda: base64.b64decode(base64.b64encode(array.data)), round_trip, pause_s=0.2)
    rows = [("base64, there and back", codec), ("`run`, in and out", whole)]
    rows.append(("of that, the SDK's processor time", float(np.median(client_ms))))
    print_table(["32 MB", "ms", "Ratio to base64"], [(name, ms, ms / codec) for name, ms in rows])


if __name__ == "__main__":
    main()
