// Collatz steps with scf.while
//
// RUN: mlir-opt %s --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -e main --entry-point-result=void | FileCheck %s

func.func @steps(%start: i64) -> i64 {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c3 = arith.constant 3 : i64
  %positive = arith.cmpi sgt, %start, %c0 : i64
  cf.assert %positive, "the start must be positive"
  %end:2 = scf.while (%n = %start, %count = %c0) : (i64, i64) -> (i64, i64) {
    %goes_on = arith.cmpi ne, %n, %c1 : i64
    scf.condition(%goes_on) %n, %count : i64, i64
  } do {
  ^bb0(%n: i64, %count: i64):
    %is_odd = arith.trunci %n : i64 to i1
    %next = scf.if %is_odd -> i64 {
      %triple = arith.muli %n, %c3 : i64
      %up = arith.addi %triple, %c1 : i64
      scf.yield %up : i64
    } else {
      %half = arith.shrui %n, %c1 : i64
      scf.yield %half : i64
    }
    %more = arith.addi %count, %c1 : i64
    scf.yield %next, %more : i64, i64
  }
  return %end#1 : i64
}

func.func @main() {
  %start = arith.constant 27 : i64
  %steps = call @steps(%start) : (i64) -> i64
  // CHECK: 111
  vector.print %steps : i64
  return
}
