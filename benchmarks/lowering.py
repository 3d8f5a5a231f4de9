"""Uncached HTTP requests against upstream's two commands, on matmul-like functions of 20 lines."""

from functools import partial

from benchmarks.harness import EXPLICIT, median_ms, print_table, serving, upstream_lower, upstream_run

MATMUL = """\
func.func @matmul{n}(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = memref.dim %a, %c0 : memref<?x?xf32>
  %depth = memref.dim %a, %c1 : memref<?x?xf32>
  %columns = memref.dim %b, %c1 : memref<?x?xf32>
  scf.for %i = %c0 to %rows step %c1 {{
    scf.for %j = %c0 to %columns step %c1 {{
      %start = arith.constant {n}.0 : f32
      %sum = scf.for %k = %c0 to %depth step %c1 iter_args(%partial = %start) -> f32 {{
        %x = memref.load %a[%i, %k] : memref<?x?xf32>
        %y = memref.load %b[%k, %j] : memref<?x?xf32>
        %product = arith.mulf %x, %y : f32
        %next = arith.addf %partial, %product : f32
        scf.yield %next : f32
      }}
      memref.store %sum, %c[%i, %j] : memref<?x?xf32>
    }}
  }}
  return
}}
"""
MAIN = """\
func.func @main() {
  %c2 = arith.constant 2 : index
  %c0 = arith.constant 0 : index
  %table = memref.get_global @table : memref<2x2xf32>
  %a = memref.cast %table : memref<2x2xf32> to memref<?x?xf32>
  %c = memref.alloc(%c2, %c2) : memref<?x?xf32>
  call @matmul0(%a, %a, %c) : (memref<?x?xf32>, memref<?x?xf32>, memref<?x?xf32>) -> ()
  %x = memref.load %c[%c0, %c0] : memref<?x?xf32>
  vector.print %x : f32
  return
}
memref.global "private" @table : memref<2x2xf32> = dense<[[1.0, 2.0], [3.0, 4.0]]>
"""


def functions(count):
    return "".join(MATMUL.format(n=n) for n in range(count))


SIZES = {1: 41, 10: 21, 100: 11, 1000: 5}  # the functions, and how often they are timed


def plot(rows, path):
    from matplotlib.figure import Figure  # `make bench` installs it

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for column, label in enumerate(("auto", "explicit pipeline", "mlir-opt-22 | mlir-translate-22"), 1):
        axes.loglog(list(SIZES), [row[column] for row in rows], marker="o", label=label)
    axes.set(xlabel="functions of 20 lines", ylabel="milliseconds")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main(plot_path=None):
    rows = []
    with serving("--workers", "1") as server:
        for count, repeat in SIZES.items():
            ir = functions(count)
            ours = partial(server.compile, ir)
            times = median_ms(ours, partial(ours, pipeline=EXPLICIT), partial(upstream_lower, ir), repeat=repeat)
            rows.append((f"Lower {count:,} function{'s' * (count > 1)}", *times))
        if plot_path:
            plot(rows, plot_path)
        ir = functions(1)
        sides = partial(server.compile, ir), partial(server.compile, ir, pipeline=EXPLICIT), partial(upstream_lower, ir)
        rows.append(("Lower 1 function, back to back", *(median_ms(side, repeat=101, pause_s=0)[0] for side in sides)))
        ir += MAIN
        ours = partial(server.compile, ir, execute={})
        theirs = partial(upstream_run, ir, opt_level=2)
        rows.append(("Lower and run a small program", *median_ms(ours, partial(ours, pipeline=EXPLICIT), theirs)))
    header = ("Work", "auto, ms", "Explicit, ms", "Upstream, ms", "Upstream / auto", "Explicit / auto")
    print_table(header, [(*row, row[3] / row[1], row[2] / row[1]) for row in rows])


if __name__ == "__main__":
    main()
