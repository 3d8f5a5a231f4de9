"""linalg.matmul on tensors against NumPy's BLAS, and against the processor's measured peak."""

import numpy as np

from benchmarks.harness import print_table, serving
from benchmarks.tensors import peak_gflops, race
from lowerdeck_api import Client

DTYPES = {"f32": np.float32, "f64": np.float64}
# Rows, columns and depth; which operands are transposed; whether the types hide the sizes.
SHAPES = (
    *(((size,) * 3, "", False) for size in (256, 512, 1024, 2048)),
    ((1001, 769, 531), "", False),
    ((1001, 769, 531), "", True),
    ((1024, 1024, 1024), "A", False),
    ((1024, 1024, 1024), "B", False),
    ((333, 517, 781), "AB", False),
)


def matmul(element, sizes, transposed):
    size = dict(zip("mnk", sizes, strict=True))
    axes = ["km" if "A" in transposed else "mk", "nk" if "B" in transposed else "kn", "mn"]
    a, b, c = (f"tensor<{size[first]}x{size[second]}x{element}>" for first, second in axes)
    maps = ", ".join(f"affine_map<(m, n, k) -> ({first}, {second})>" for first, second in axes)
    return f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %zero = arith.constant 0.0 : {element}
      %at_m = arith.constant {axes[0].index("m")} : index
      %at_n = arith.constant {axes[1].index("n")} : index
      %m = tensor.dim %a, %at_m : {a}
      %n = tensor.dim %b, %at_n : {b}
      %zeros = tensor.splat %zero{"[%m, %n]" * ("?" in sizes)} : {c}
      %c = linalg.matmul indexing_maps = [{maps}] ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
      return %c : {c}
    }}"""


def measure(deck, element, sizes, transposed, is_dynamic):
    m, n, k = sizes
    rng = np.random.default_rng(0)
    a = rng.standard_normal((k, m) if "A" in transposed else (m, k), DTYPES[element])
    b = rng.standard_normal((n, k) if "B" in transposed else (k, n), DTYPES[element])
    lhs, rhs, out = a.T if "A" in transposed else a, b.T if "B" in transposed else b, np.empty((m, n), a.dtype)
    program = deck.load(matmul(element, "???" if is_dynamic else sizes, transposed))
    return race(program, [a, b], lambda: [np.matmul(lhs, rhs, out=out)], rounds=7, calls=6 if m < 2048 else 2)


def main():
    rows = []
    with serving() as server, Client(server.url) as deck:
        peak = peak_gflops(deck)
        for element, dtype in DTYPES.items():
            for sizes, transposed, is_dynamic in SHAPES:
                ours, peer = measure(deck, element, sizes, transposed, is_dynamic)
                share = 2 * np.prod(sizes, dtype=float) / ours / 1e6 / (peak * 4 / np.dtype(dtype).itemsize)
                notes = [f"{' and '.join(transposed)} transposed"] * bool(transposed) + ["dynamic"] * is_dynamic
                title = ", ".join([f"{element} {' x '.join(map(str, sizes))}", *notes])
                rows.append((title, ours, peer, peer / ours, f"{share:.0%}"))
    print(f"Peak: {peak:.0f} GFLOP/s of f32\n")
    print_table(("Rows x columns x depth", "Lowerdeck, ms", "NumPy, ms", "Times as fast", "Of the peak"), rows)


if __name__ == "__main__":
    main()
