// Checks: an overrun that passes by luck
//
// This program has a bug. Run it with checks on, and it is found: "index 8 is outside dimension 1 of size 8".
// Without them the stray read lands in the next row, and the program prints a wrong sum.
//
// RUN: mlir-opt %s --convert-scf-to-cf --convert-to-llvm | mlir-runner -e main --entry-point-result=void | FileCheck %s
// XFAIL: checks

memref.global "private" constant @heights : memref<2x8xi32> = dense<[[1, 2, 4, 7, 11, 16, 22, 29], [0, 0, 0, 0, 0, 0, 0, 0]]>

// Adds up the steps between neighbours in the first row, which should come to 29 - 1.
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %zero = arith.constant 0 : i32
  %heights = memref.get_global @heights : memref<2x8xi32>
  // The bug: eight elements have only seven steps between them.
  %climb = scf.for %i = %c0 to %c8 step %c1 iter_args(%so_far = %zero) -> i32 {
    %next = arith.addi %i, %c1 : index
    %here = memref.load %heights[%c0, %i] : memref<2x8xi32>
    %there = memref.load %heights[%c0, %next] : memref<2x8xi32>
    %step = arith.subi %there, %here : i32
    %sum = arith.addi %so_far, %step : i32
    scf.yield %sum : i32
  }
  // CHECK: -1
  vector.print %climb : i32
  return
}
