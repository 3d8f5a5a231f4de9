// The output follows as you type. Click a line to see the LLVM IR
// that it became, step through Passes, or run it with Ctrl+Enter.

func.func @matmul(%a: memref<3x4xf32>, %b: memref<4x3xf32>,
                  %c: memref<3x3xf32>) {
  %zero = arith.constant 0.0 : f32
  affine.for %i = 0 to 3 {
    affine.for %j = 0 to 3 {
      %dot = affine.for %k = 0 to 4 iter_args(%sum = %zero) -> f32 {
        %x = affine.load %a[%i, %k] : memref<3x4xf32>
        %y = affine.load %b[%k, %j] : memref<4x3xf32>
        %product = arith.mulf %x, %y : f32
        %next = arith.addf %sum, %product : f32
        affine.yield %next : f32
      }
      affine.store %dot, %c[%i, %j] : memref<3x3xf32>
    }
  }
  return
}
