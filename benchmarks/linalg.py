"""linalg kernels against `mlir-runner-22 -O3`. Each program times its own kernel, and both must give the same bits."""

from benchmarks.harness import EXPLICIT, kernel_ms, print_table, serving

TRANSPOSED = (
    "linalg.matmul indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>,"
    " affine_map<(i, j, k) -> (i, j)>]"
)
# The title, the op, its operands' shapes, whether the kernel sees them as dynamic, and how often it is called.
KERNELS = (
    ("matmul 256", "linalg.matmul", [(256, 256)] * 3, False, 4),
    ("matmul 500, dynamic sizes", "linalg.matmul", [(500, 500)] * 3, True, 1),
    ("matmul 32", "linalg.matmul", [(32, 32)] * 3, False, 2000),
    ("matmul 32, dynamic sizes", "linalg.matmul", [(32, 32)] * 3, True, 2000),
    ("matvec 256", "linalg.matvec", [(256, 256), (256,), (256,)], False, 500),
    ("matmul 256, second operand transposed", TRANSPOSED, [(256, 256)] * 3, False, 4),
    ("conv_2d_nhwc_hwcf 3x3", "linalg.conv_2d_nhwc_hwcf", [(1, 58, 58, 32), (3, 3, 32, 64), (1, 56, 56, 64)], False, 1),
)


def _type(shape):
    return f"memref<{''.join(f'{size}x' for size in shape)}f32>"


def _each_element(shape, body):
    loops = ", ".join(f"d{axis}" for axis in range(len(shape)))
    iterators = ", ".join(['"parallel"'] * len(shape))
    traits = f"{{indexing_maps = [affine_map<({loops}) -> ({loops})>], iterator_types = [{iterators}]}}"
    return lambda name: f"linalg.generic {traits} outs({name} : {_type(shape)}) {{\n^bb0(%x: f32):\n{body}\n}}"


_STEP = """%state = memref.load %cell[] : memref<i32>
%scaled = arith.muli %state, %multiplier : i32"""
_RANDOMIZE = f"""{_STEP}
memref.store %scaled, %cell[] : memref<i32>
%number = arith.sitofp %scaled : i32 to f32
linalg.yield %number : f32"""
_HASH = f"""{_STEP}
%bits = arith.bitcast %x : f32 to i32
%mixed = arith.addi %scaled, %bits : i32
memref.store %mixed, %cell[] : memref<i32>
linalg.yield %x : f32"""


def program(op, shapes, is_dynamic, calls):
    seen = [_type("?" * len(shape) if is_dynamic else shape) for shape in shapes]
    setup = "\n".join(
        f"%m{i} = memref.alloc() : {_type(shape)}\n{_each_element(shape, _RANDOMIZE)(f'%m{i}')}\n"
        f"%v{i} = memref.cast %m{i} : {_type(shape)} to {seen[i]}"
        for i, shape in enumerate(shapes)
    )
    return f"""
    func.func private @rtclock() -> f64
    func.func @kernel(%a: {seen[0]}, %b: {seen[1]}, %c: {seen[2]}) attributes {{passthrough = ["noinline"]}} {{
      {op} ins(%a, %b : {seen[0]}, {seen[1]}) outs(%c : {seen[2]})
      return
    }}
    func.func @main() {{
      %multiplier = arith.constant 1664525 : i32
      %cell = memref.alloca() : memref<i32>
      memref.store %multiplier, %cell[] : memref<i32>
      {setup}
      %start = func.call @rtclock() : () -> f64
      affine.for %call = 0 to {calls} {{
        func.call @kernel(%v0, %v1, %v2) : ({", ".join(seen)}) -> ()
      }}
      %end = func.call @rtclock() : () -> f64
      %seconds = arith.subf %end, %start : f64
      vector.print %seconds : f64
      {_each_element(shapes[2], _HASH)("%m2")}
      %hash = memref.load %cell[] : memref<i32>
      vector.print %hash : i32
      return
    }}"""


def main():
    rows = []
    with serving() as server:
        for title, *kernel in KERNELS:
            mine, peer = kernel_ms(server, program(*kernel), f"convert-linalg-to-loops,{EXPLICIT}")
            rows.append((title, mine, peer, peer / mine))
    print_table(("Kernel", "Lowerdeck, ms", "mlir-runner-22 -O3, ms", "Times as fast"), rows)


if __name__ == "__main__":
    main()
