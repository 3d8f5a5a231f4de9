// GPU: y = a * x + y, with one thread for each element
//
// RUN: mlir-opt %s --gpu-lower-to-nvvm-pipeline | mlir-runner -e main --entry-point-result=void | FileCheck %s

func.func @saxpy(%a: f32, %x: memref<?xf32>, %y: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %threads = arith.constant 256 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %blocks = arith.ceildivui %n, %threads : index

  // A kernel works on the device's memory, so the inputs are copied there.
  %device_x = gpu.alloc(%n) : memref<?xf32>
  %device_y = gpu.alloc(%n) : memref<?xf32>
  gpu.memcpy %device_x, %x : memref<?xf32>, memref<?xf32>
  gpu.memcpy %device_y, %y : memref<?xf32>, memref<?xf32>

  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%nx = %threads, %ny = %c1, %nz = %c1) {
    %i = gpu.global_id x
    // The last block may have threads to spare.
    %inside = arith.cmpi ult, %i, %n : index
    scf.if %inside {
      %xi = memref.load %device_x[%i] : memref<?xf32>
      %yi = memref.load %device_y[%i] : memref<?xf32>
      %scaled = arith.mulf %a, %xi : f32
      %sum = arith.addf %scaled, %yi : f32
      memref.store %sum, %device_y[%i] : memref<?xf32>
    }
    gpu.terminator
  }

  gpu.memcpy %y, %device_y : memref<?xf32>, memref<?xf32>
  gpu.dealloc %device_x : memref<?xf32>
  gpu.dealloc %device_y : memref<?xf32>
  return
}

memref.global "private" @x : memref<5xf32> = dense<[1.0, 2.0, 3.0, 4.0, 5.0]>
memref.global "private" @y : memref<5xf32> = dense<[10.0, 20.0, 30.0, 40.0, 50.0]>
func.func private @printMemrefF32(memref<*xf32>)

func.func @main() {
  %a = arith.constant 2.0 : f32
  %x = memref.get_global @x : memref<5xf32>
  %y = memref.get_global @y : memref<5xf32>
  %some_x = memref.cast %x : memref<5xf32> to memref<?xf32>
  %some_y = memref.cast %y : memref<5xf32> to memref<?xf32>
  call @saxpy(%a, %some_x, %some_y) : (f32, memref<?xf32>, memref<?xf32>) -> ()
  %any = memref.cast %y : memref<5xf32> to memref<*xf32>
  // CHECK: [12, 24, 36, 48, 60]
  call @printMemrefF32(%any) : (memref<*xf32>) -> ()
  return
}
