"""Scalar loops on buffers, under `target.math` "relaxed" and "strict", against NumPy. The data fit in the cache."""

import statistics
import timeit

import numpy as np
from scipy import special

from benchmarks.harness import print_table, serving
from lowerdeck_api import Client

SIZE, REPEAT = 1 << 14, 201
PEERS = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "tanh", "log", "log1p", "sin", "atan")},
    "erf": special.erf,
    "erfc": special.erfc,
}
CASES = [(name, np.float32) for name in (*PEERS, "dot")] + [
    (name, np.float64) for name in ("exp", "tanh", "log", "dot")
]


def program(name, element):
    buffer = f"memref<{SIZE}x{element}>"
    step = f"""
        %y = math.{name} %x : {element}
        affine.store %y, %ys[%i] : {buffer}
        affine.yield %sum : {element}"""
    if name == "dot":
        step = f"""
        %square = arith.mulf %x, %x : {element}
        %next = arith.addf %sum, %square : {element}
        affine.yield %next : {element}"""
    return f"""
    func.func @main(%xs: {buffer}, %ys: {buffer}) -> {element} {{
      %zero = arith.constant 0.0 : {element}
      %total = affine.for %i = 0 to {SIZE} iter_args(%sum = %zero) -> {element} {{
        %x = affine.load %xs[%i] : {buffer}{step}
      }}
      return %total : {element}
    }}"""


def row(deck, name, dtype):
    element = f"f{np.finfo(dtype).bits}"
    x = np.random.default_rng(0).uniform(0.01 if name.startswith("log") else -4, 4, SIZE).astype(dtype)
    y = np.empty_like(x)
    peer = (lambda: x @ x) if name == "dot" else (lambda: PEERS[name](x, out=y))
    times = []
    for math in ("relaxed", "strict"):
        result = deck.load(program(name, element), target={"math": math}).run(args=[x, y], repeat=REPEAT)
        np.testing.assert_allclose(result.results[0] if name == "dot" else result.args[1], peer(), rtol=1e-4)
        times.append(statistics.median(result.execution.times_ms) / 1000)
    relaxed, strict = times
    numpy = statistics.median(timeit.repeat(peer, number=1, repeat=REPEAT))
    return f"{name}, {element}", relaxed * 1e9 / SIZE, strict / relaxed, numpy / relaxed


def main():
    with serving() as server, Client(server.url) as deck:
        rows = [row(deck, name, dtype) for name, dtype in CASES]
    print_table(("Loop", "Relaxed, ns an element", "Times as fast as strict", "as NumPy or SciPy"), rows)


if __name__ == "__main__":
    main()
