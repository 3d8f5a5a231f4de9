"""Two threads against one on large work, and the cost of handing a loop to the pool."""

import statistics

import numpy as np

from benchmarks.harness import print_table, serving
from lowerdeck_api import Client

MANDELBROT = """
func.func @main(%out: memref<512x512xi32>) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %most = arith.constant 200 : i32
  %scale = arith.constant 0.005 : f32
  %shift = arith.constant 1.5 : f32
  %four = arith.constant 4.0 : f32
  affine.parallel (%i, %j) = (0, 0) to (512, 512) {
    %a = func.call @place(%j, %scale, %shift) : (index, f32, f32) -> f32
    %b = func.call @place(%i, %scale, %shift) : (index, f32, f32) -> f32
    %r:3 = scf.while (%x = %a, %y = %b, %n = %c0) : (f32, f32, i32) -> (f32, f32, i32) {
      %xx = arith.mulf %x, %x : f32
      %yy = arith.mulf %y, %y : f32
      %norm = arith.addf %xx, %yy : f32
      %is_near = arith.cmpf olt, %norm, %four : f32
      %has_time = arith.cmpi slt, %n, %most : i32
      %goes_on = arith.andi %is_near, %has_time : i1
      %real = arith.subf %xx, %yy : f32
      %xy = arith.mulf %x, %y : f32
      scf.condition(%goes_on) %real, %xy, %n : f32, f32, i32
    } do {
    ^bb0(%real: f32, %xy: f32, %n: i32):
      %x = arith.addf %real, %a : f32
      %twice = arith.addf %xy, %xy : f32
      %y = arith.addf %twice, %b : f32
      %next = arith.addi %n, %c1 : i32
      scf.yield %x, %y, %next : f32, f32, i32
    }
    memref.store %r#2, %out[%i, %j] : memref<512x512xi32>
  }
  return
}
func.func private @place(%i: index, %scale: f32, %shift: f32) -> f32 {
  %n = arith.index_cast %i : index to i32
  %x = arith.sitofp %n : i32 to f32
  %y = arith.mulf %x, %scale : f32
  %z = arith.subf %y, %shift : f32
  return %z : f32
}"""
MATMUL = """
func.func @main(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>) {
  linalg.matmul ins(%a, %b : memref<?x?xf32>, memref<?x?xf32>) outs(%c : memref<?x?xf32>)
  return
}"""
PRODUCT = """
func.func @main(%a: tensor<1024x1024xf32>, %b: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
  %c = stablehlo.dot %a, %b : (tensor<1024x1024xf32>, tensor<1024x1024xf32>) -> tensor<1024x1024xf32>
  return %c : tensor<1024x1024xf32>
}"""
ELEMENTWISE = """
func.func @main(%x: tensor<4194304xf32>) -> tensor<4194304xf32> {
  %y = OP : tensor<4194304xf32>
  return %y : tensor<4194304xf32>
}"""
LOOPS = 10_000
TINY_TASKS = f"""
func.func @main(%out: memref<2x64xindex>) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  affine.for %n = 0 to {LOOPS} {{
    scf.parallel (%i) = (%c0) to (%c2) step (%c1) {{
      %seed = memref.load %out[%i, %c0] : memref<2x64xindex>
      %hash = affine.for %k = 0 to 2000 iter_args(%x = %seed) -> index {{
        %square = arith.muli %x, %x : index
        %next = arith.addi %square, %n : index
        affine.yield %next : index
      }}
      memref.store %hash, %out[%i, %c0] : memref<2x64xindex>
    }} {{lowerdeck.tasks}}
  }}
  return
}}"""


def one_and_two(deck, ir, args, rounds=3, repeat=5):
    """The median time of a call on one thread and on two. They take turns, and must give the same bits."""
    program, times, outputs = deck.load(ir), {1: [], 2: []}, set()
    for threads in [1, 2] * rounds:
        result = program.run(args=args, repeat=repeat, threads=threads)
        times[threads] += result.execution.times_ms[2:]
        outputs.add(b"".join(each.tobytes() for each in (*result.results, *result.args) if each is not None))
    assert len(outputs) == 1
    return [statistics.median(each) for each in times.values()]


def main():
    def random(*shape):
        return np.random.default_rng(0).random(shape, np.float32)

    cases = (
        ("Mandelbrot 512 x 512, `affine.parallel`", MANDELBROT, [np.zeros((512, 512), np.int32)]),
        ("matmul 500 on buffers, dynamic sizes", MATMUL, [random(500, 500) for _ in range(3)]),
        ("matmul 1024 on tensors", PRODUCT, [random(1024, 1024)] * 2),
        ("tanh of 4M floats", ELEMENTWISE.replace("OP", "math.tanh %x"), [random(2**22)]),
        ("x + x on 4M floats, memory-bound", ELEMENTWISE.replace("OP", "arith.addf %x, %x"), [random(2**22)]),
    )
    with serving(threads=2) as server, Client(server.url) as deck:
        rows = [(title, *one_and_two(deck, ir, args)) for title, ir, args in cases]
        alone, shared = one_and_two(deck, TINY_TASKS, [np.zeros((2, 64), np.int64)])
    print_table(("Work", "1 thread, ms", "2 threads, ms", "Times as fast"), [(*row, row[1] / row[2]) for row in rows])
    overhead = (shared - alone / 2) * 1000 / LOOPS
    print(f"Two short tasks on two threads take half their time on one, plus {overhead:.2f} microseconds.\n")


if __name__ == "__main__":
    main()
