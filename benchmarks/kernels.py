"""Affine loops against `mlir-runner-22 -O3`. Each program times its own kernel, and both must give the same bits."""

from benchmarks.harness import EXPLICIT, kernel_ms, print_table, serving

SIZE = 256
MATRIX = f"memref<{SIZE}x{SIZE}xf32>"
MATMUL = f"""
affine.for %i = 0 to {SIZE} {{
  affine.for %k = 0 to {SIZE} {{
    %x = affine.load %a[%i, %k] : {MATRIX}
    affine.for %j = 0 to {SIZE} {{
      %y = affine.load %b[%k, %j] : {MATRIX}
      %old = affine.load %c[%i, %j] : {MATRIX}
      %product = arith.mulf %x, %y : f32
      %new = arith.addf %old, %product : f32
      affine.store %new, %c[%i, %j] : {MATRIX}
    }}
  }}
}}"""
STENCIL = f"""
affine.for %i = 1 to {SIZE - 1} {{
  affine.for %j = 1 to {SIZE - 1} {{
    %north = affine.load %a[%i - 1, %j] : {MATRIX}
    %south = affine.load %a[%i + 1, %j] : {MATRIX}
    %west = affine.load %a[%i, %j - 1] : {MATRIX}
    %east = affine.load %a[%i, %j + 1] : {MATRIX}
    %column = arith.addf %north, %south : f32
    %row = arith.addf %west, %east : f32
    %sum = arith.addf %column, %row : f32
    affine.store %sum, %c[%i, %j] : {MATRIX}
  }}
}}"""
REDUCTION = f"""
affine.for %i = 0 to {SIZE} {{
  %start = affine.load %c[%i, 0] : {MATRIX}
  %sum = affine.for %j = 0 to {SIZE} iter_args(%partial = %start) -> f32 {{
    %x = affine.load %a[%i, %j] : {MATRIX}
    %next = arith.addf %partial, %x : f32
    affine.yield %next : f32
  }}
  affine.store %sum, %c[%i, 0] : {MATRIX}
}}"""
# We test a divisor that may be zero, and upstream does not.
DIVISION = f"""
%offset = arith.constant 200 : i32
affine.for %i = 0 to {SIZE} {{
  affine.for %j = 0 to {SIZE} {{
    %x = affine.load %a[%i, %j] : {MATRIX}
    %dividend = arith.bitcast %x : f32 to i32
    %byte = arith.fptosi %x : f32 to i32
    %divisor = arith.addi %byte, %offset : i32
    %quotient = arith.divsi %dividend, %divisor : i32
    %result = arith.sitofp %quotient : i32 to f32
    affine.store %result, %c[%i, %j] : {MATRIX}
  }}
}}"""
KERNELS = (
    ("matmul", MATMUL, 40),
    ("5-point stencil", STENCIL, 3000),
    ("row sums", REDUCTION, 1500),
    ("integer division", DIVISION, 500),
)


def program(kernel, calls):
    allocations = "\n".join(f"%{name} = memref.alloc() {{alignment = 64}} : {MATRIX}" for name in "abc")
    stores = "\n".join(f"affine.store %number, %{name}[%n floordiv {SIZE}, %n mod {SIZE}] : {MATRIX}" for name in "abc")
    return f"""
    func.func private @rtclock() -> f64
    func.func @kernel(%a: {MATRIX}, %b: {MATRIX}, %c: {MATRIX}) attributes {{passthrough = ["noinline"]}} {{
      {kernel}
      return
    }}
    func.func @main() {{
      {allocations}
      affine.for %n = 0 to {SIZE * SIZE} {{
        %byte = arith.index_cast %n : index to i8
        %number = arith.sitofp %byte : i8 to f32
        {stores}
      }}
      %start = func.call @rtclock() : () -> f64
      affine.for %call = 0 to {calls} {{
        func.call @kernel(%a, %b, %c) : ({MATRIX}, {MATRIX}, {MATRIX}) -> ()
      }}
      %end = func.call @rtclock() : () -> f64
      %seconds = arith.subf %end, %start : f64
      vector.print %seconds : f64
      %zero = arith.constant 0 : i32
      %digest = affine.for %n = 0 to {SIZE * SIZE} iter_args(%state = %zero) -> i32 {{
        %x = affine.load %c[%n floordiv {SIZE}, %n mod {SIZE}] : {MATRIX}
        %bits = arith.bitcast %x : f32 to i32
        %next = arith.addi %state, %bits : i32
        affine.yield %next : i32
      }}
      vector.print %digest : i32
      return
    }}"""


def main():
    with serving() as server:
        times = {title: kernel_ms(server, program(*kernel), EXPLICIT, runs=11) for title, *kernel in KERNELS}
    rows = [(f"{title}, {SIZE} by {SIZE}", ours, theirs, theirs / ours) for title, (ours, theirs) in times.items()]
    print_table(("Kernel", "Lowerdeck, ms", "mlir-runner-22 -O3, ms", "Times as fast"), rows)


if __name__ == "__main__":
    main()
