"""vector.contract kernels against `mlir-runner-22 -O3`, under each of upstream's two lowerings of the op.

Each program times its own kernel. The inputs are small whole numbers, so every order of summing gives the same result.
"""

from benchmarks.harness import EXPLICIT, kernel_ms, print_table, serving

SIZE = 192
UPSTREAM = [
    "convert-vector-to-scf=full-unroll,"
    + EXPLICIT.replace("convert-vector-to-llvm", f"convert-vector-to-llvm=vector-contract-lowering={lowering}").replace(
        "reconcile", "convert-ub-to-llvm,reconcile"
    )
    for lowering in ("dot", "outerproduct")
]
# The title, the element type, the tile's sizes, the loops along the second operand, and whether tiles are in bounds.
KERNELS = (
    ("f32, 4x16x4 tiles", "f32", {"m": 4, "n": 16, "k": 4}, "kn", True),
    ("f32, 8x8x8 tiles", "f32", {"m": 8, "n": 8, "k": 8}, "kn", True),
    ("f32, 6x32x2 tiles", "f32", {"m": 6, "n": 32, "k": 2}, "kn", True),
    ("f32, 8x8x8 tiles, second operand transposed", "f32", {"m": 8, "n": 8, "k": 8}, "nk", True),
    ("f32, 5x20x5 tiles that overhang", "f32", {"m": 5, "n": 20, "k": 5}, "kn", False),
    ("i32, 4x16x4 tiles", "i32", {"m": 4, "n": 16, "k": 4}, "kn", True),
)


def program(element, tile, second, in_bounds):
    matrix = f"memref<{SIZE}x{SIZE}x{element}>"
    a, b, c = (f"vector<{tile[i]}x{tile[j]}x{element}>" for i, j in ("mk", second, "mn"))
    maps = ", ".join(f"affine_map<(m, n, k) -> ({i}, {j})>" for i, j in ("mk", second, "mn"))
    bounds = "{in_bounds = [true, true]}" if in_bounds else ""
    to_element, to_integer = ("sitofp", "fptosi") if element == "f32" else ("bitcast", "bitcast")
    return f"""
    func.func private @rtclock() -> f64
    func.func @kernel(%a: {matrix}, %b: {matrix}, %c: {matrix}, %pad: {element})
        attributes {{passthrough = ["noinline"]}} {{
      affine.for %m = 0 to {SIZE} step {tile["m"]} {{
        affine.for %n = 0 to {SIZE} step {tile["n"]} {{
          %start = vector.transfer_read %c[%m, %n], %pad {bounds} : {matrix}, {c}
          %sum = affine.for %k = 0 to {SIZE} step {tile["k"]} iter_args(%acc = %start) -> {c} {{
            %x = vector.transfer_read %a[%m, %k], %pad {bounds} : {matrix}, {a}
            %y = vector.transfer_read %b[%{second[0]}, %{second[1]}], %pad {bounds} : {matrix}, {b}
            %next = vector.contract {{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel", "reduction"]}}
              %x, %y, %acc : {a}, {b} into {c}
            affine.yield %next : {c}
          }}
          vector.transfer_write %sum, %c[%m, %n] {bounds} : {c}, {matrix}
        }}
      }}
      return
    }}
    func.func @main() {{
      %a = memref.alloc() {{alignment = 64}} : {matrix}
      %b = memref.alloc() {{alignment = 64}} : {matrix}
      %c = memref.alloc() {{alignment = 64}} : {matrix}
      %zero = arith.constant 0 : i32
      %pad = arith.{to_element} %zero : i32 to {element}
      affine.for %i = 0 to {SIZE} {{
        affine.for %j = 0 to {SIZE} {{
          %index = affine.apply affine_map<(i, j) -> ((i * 5 + j * 3) mod 7 - 2)>(%i, %j)
          %integer = arith.index_cast %index : index to i32
          %number = arith.{to_element} %integer : i32 to {element}
          affine.store %number, %a[%i, %j] : {matrix}
          affine.store %number, %b[%i, %j] : {matrix}
          affine.store %number, %c[%i, %j] : {matrix}
        }}
      }}
      %start = func.call @rtclock() : () -> f64
      affine.for %call = 0 to 50 {{
        func.call @kernel(%a, %b, %c, %pad) : ({matrix}, {matrix}, {matrix}, {element}) -> ()
      }}
      %end = func.call @rtclock() : () -> f64
      %seconds = arith.subf %end, %start : f64
      vector.print %seconds : f64
      %multiplier = arith.constant 1664525 : i32
      %hash = affine.for %i = 0 to {SIZE * SIZE} iter_args(%state = %zero) -> i32 {{
        %number = affine.load %c[%i floordiv {SIZE}, %i mod {SIZE}] : {matrix}
        %integer = arith.{to_integer} %number : {element} to i32
        %scaled = arith.muli %state, %multiplier : i32
        %next = arith.addi %scaled, %integer : i32
        affine.yield %next : i32
      }}
      vector.print %hash : i32
      return
    }}"""


def main():
    rows = []
    with serving() as server:
        for title, *kernel in KERNELS:
            mine, *peers = kernel_ms(server, program(*kernel), *UPSTREAM)
            rows.append((title, mine, *(peer / mine for peer in peers)))
    print_table((f"Matmul {SIZE}", "Lowerdeck, ms", "Times as fast as dot (default)", "as outerproduct"), rows)


if __name__ == "__main__":
    main()
