"""Tests for `lowerdeck test` to run, by the verdict that each must get. Each has words that its report must hold."""

MAIN = """
func.func @main() {
  %c = arith.constant 6 : i32
  %d = arith.muli %c, %c : i32
  vector.print %d : i32
  return
}
"""
ASSERTS = """
func.func @main() {
  %no = arith.constant false
  cf.assert %no, "stop"
  return
}
"""
RETURNS = """
func.func @f() -> f32 {
  %c = arith.constant 2.5 : f32
  return %c : f32
}
func.func private @printMemrefI32(memref<*xi32>)
memref.global @g : memref<2x1xi32> = dense<4>
func.func @i() -> i32 {
  %g = memref.get_global @g : memref<2x1xi32>
  %u = memref.cast %g : memref<2x1xi32> to memref<*xi32>
  call @printMemrefI32(%u) : (memref<*xi32>) -> ()
  %c = arith.constant -7 : i32
  %p = arith.constant 11 : i32
  vector.print %p : i32
  return %c : i32
}
"""
LAUNCHES = """
func.func @main() {
  %c = arith.constant 1 : index
  gpu.launch blocks(%i, %j, %k) in (%a = %c, %b = %c, %d = %c) threads(%x, %y, %z) in (%e = %c, %f = %c, %g = %c) {
    gpu.terminator
  }
  return
}
"""
BAD = "\nfunc.func @f() -> i32 {\n  return %missing : i32\n}\n"
LOWER = "mlir-opt %s -convert-vector-to-llvm -convert-to-llvm -reconcile-unrealized-casts"
LIBRARIES = "-shared-libs=%mlir_runner_utils,%mlir_c_runner_utils"
RUNNER = f"mlir-runner -e main -entry-point-result=void {LIBRARIES}"
VERIFY = "// RUN: mlir-opt %s -split-input-file -verify-diagnostics\n"
TWICE = "func.func private @f()\nfunc.func private @f()\n"

# Upstream's tools, in a shell, give these the same verdicts.
PASS_EVERYWHERE = {
    "run": f"// RUN: {LOWER} \\\n// RUN:  | {RUNNER} -O3 | FileCheck %s\n// CHECK: 36{MAIN}",
    "results": f"// RUN: {LOWER} -o %t\n// RUN: mlir-runner %t -e f {LIBRARIES} | FileCheck %s --check-prefix F\n"
    f"// RUN: mlir-runner -e i --entry-point-result=i32 {LIBRARIES} < %t | FileCheck %s\n"
    f"// F: 2.500000e+00\n// CHECK: [4]]\n// CHECK-NEXT: -7\n// CHECK-NEXT: 11{RETURNS}",
    "translate": f"// RUN: {LOWER} | mlir-translate --mlir-to-llvmir | FileCheck %s\n// CHECK: define void @main{MAIN}",
    "redirections": "// RUN: mlir-opt %s > %t.a && mlir-opt %t.a --pass-pipeline 'builtin.module()' >%t.b\n"
    f"// RUN: diff %t.a %t.b\n// RUN: mlir-opt %s 2>&1 >/dev/null | count 0{MAIN}",
    "not": f"// RUN: not mlir-opt %s 2>&1 | FileCheck %s\n// CHECK: :[[@LINE+2]]:10: error{BAD}",
    "crash": f"// RUN: {LOWER} | not --crash {RUNNER}{ASSERTS}",
    "split": "// RUN: mlir-opt %s --split-input-file | mlir-opt -split-input-file -cse | FileCheck %s\n"
    f"// CHECK-COUNT-2: func @main{MAIN}// -----{MAIN}",
    "verify": f"{VERIFY}// expected-error @+3 {{{{}}}}\n{BAD}// -----\n"
    "func.func private @f()\n// expected-note@above {{}}\n"
    "// expected-error-re @below {{{{.*}}f{{.*}}}}\nfunc.func private @f()\n",
    "print_flags": "// RUN: mlir-opt %s -mlir-print-op-generic -o %t\n// RUN: mlir-opt %t -mlir-print-local-scope"
    " | FileCheck %s\n// CHECK-NOT: #map\n// CHECK: func.func private @f() attributes {a = affine_map\n"
    "func.func private @f() attributes {a = affine_map<(d) -> (d)>}",
    "small_tools": "// RUN: echo a b > %t && cat %t | count 1 && rm %t && rm -f %t && not rm %t",
    "no_entry": f"// RUN: {LOWER} | not {RUNNER} -e f 2>&1 | FileCheck %s\n// CHECK: entry point not found{MAIN}",
    "defined_entry": f"// RUN: {LOWER} | {RUNNER} -e _mlir_ciface_main | FileCheck %s\n// CHECK: 36".replace(
        "-e main ", ""
    )
    + MAIN.replace("@main()", "@main() attributes {llvm.emit_c_interface}"),
}
FAIL_EVERYWHERE = {
    "wrong_check": (f"// RUN: {LOWER} | {RUNNER} | FileCheck %s\n// CHECK: 37{MAIN}", ":2: error: 'CHECK: 37'"),
    "second_line": (f"// RUN: mlir-opt %s\n// RUN: not mlir-opt %s{MAIN}", ":2: error: mlir-opt was to fail"),
    "early_in_pipe": (f"// RUN: mlir-opt %s 2>&1 | FileCheck %s\n// CHECK: error{BAD}", "early_in_pipe.mlir:4:10"),
    "fault": (f"// RUN: {LOWER} | mlir-opt | {RUNNER}\n{ASSERTS}", "fault.mlir:5:3: error"),
    "not_for_the_first": (f"// RUN: mlir-opt %s | not mlir-opt{BAD}", "not_for_the_first.mlir:3:10"),
    "crash_is_no_failure": (f"// RUN: {LOWER} | not {RUNNER}{ASSERTS}", "was to fail, but it crashed"),
    "not_lowered": (f"// RUN: mlir-opt %s | mlir-translate -mlir-to-llvmir{MAIN}", "not_lowered.mlir:2:1"),
    "result_type": (f"// RUN: {LOWER} | mlir-runner {LIBRARIES}{MAIN}", "--entry-point-result is f32"),
    "later_part": (f"// RUN: mlir-opt %s -split-input-file{MAIN}// -----{BAD}", "later_part.mlir:10:10"),
    "unmet": (f"{VERIFY}// expected-error @below {{{{x}}}}{MAIN}", ':2: error: expected error "x" was not produced'),
    "wrong_line": (f"{VERIFY}// expected-error @+1 {{{{}}}}{BAD}", ":4: error: unexpected error"),
    "wrong_words": (f"{VERIFY}// expected-error @+2 {{{{other words}}}}{BAD}", "other words"),
    "unexpected_note": (f"{VERIFY}// expected-error @+2 {{{{}}}}\n{TWICE}", "unexpected note"),
    "only_we_accept": (
        "// RUN: mlir-opt %s\nfunc.func @f(%p: i1) {\ncf.cond_br %p weights([0, 0]), ^a, ^a\n^a: return }",
        "only_we_accept.mlir:3:1: error",
    ),
    "no_check": (f"// RUN: mlir-opt %s | FileCheck %s{MAIN}", "there is no CHECK: line"),
    "slip": ('// RUN: mlir-opt %s\n%0 = "arith.constnat"() : () -> i32', "arith.constant"),
    "unregistered": ('// RUN: mlir-opt %s -allow-unregistered-dialect | mlir-opt\n"func.x"() : () -> ()', "func.x"),
}

PASS = PASS_EVERYWHERE | {
    "define": "// DEFINE: %{pass} = -cse\n// DEFINE: %{run} = mlir-opt %s %{pass} | \\\n// DEFINE: FileCheck %s\n"
    "// RUN: %{run} -DOP=arith.muli\n// REDEFINE: %{pass} = -convert-to-llvm\n// RUN: %{run} -DOP=llvm.mul\n"
    f"// CHECK: [[OP]]\n// END.\n// RUN: never{MAIN}",
    "features": "// REQUIRES: lowerdeck && (mine || absent), system-{{.+}}\n// UNSUPPORTED: !mine\n// XFAIL: absent\n"
    "// RUN: mlir-opt-22 %s\n",
    "old_runner": f"// RUN: {LOWER} | mlir-cpu-runner -e main -entry-point-result=void "
    f"-shared-libs=%mlir_test_dir/libmlir_c_runner_utils%shlibext | FileCheck %s\n// CHECK: 36{MAIN}",
    "aliased": f"// RUN: my-opt %s %twice | not %no | FileCheck %s --allow-empty\n// CHECK-NOT: a{MAIN}",
    "xfail": f"// XFAIL: *\n// RUN: mlir-opt %s{BAD}",
    "saved on 'Windows' %s": "\ufeff" + f"{VERIFY}// größe\n// expected-error @+2 {{{{}}}} {BAD}".replace("\n", "\r\n"),
}
FAIL = FAIL_EVERYWHERE | {
    "no_run": (MAIN, "no RUN line"),
    "xpass": ("// RUN: mlir-opt %s\n// XFAIL: *", ":2: error: the test passes"),
    "unfinished": ("// XFAIL: *\n// RUN: mlir-opt %s \\\n", "no RUN line continues it"),
    "open_pipe": ("// RUN: mlir-opt %s |", "ends where a command"),
    "open_quote": ("// RUN: mlir-opt %s '", "quote is not closed"),
    "condition": ("// REQUIRES: a &&\n// RUN: mlir-opt %s", "cannot be read"),
    "limit": ("// XFAIL: *\n// RUN: not mlir-opt %s\n" + "module {" * 300 + "}" * 300, "limit"),
    "growth": ("// DEFINE: %{a} = " + "a" * 999 + "\n// RUN: " + "%{a}" * 999, "passes the fixed limit"),
    "cut_output": (
        f"// RUN: mlir-opt %s -lower-affine -convert-scf-to-cf | {LOWER.replace('%s', '-')} | {RUNNER}"
        " | FileCheck %s\n// CHECK-NOT: 9999\n"
        "func.func @main() {\n affine.for %i = 0 to 10000 { vector.print %i : index }\n return\n}",
        "output was cut",
    ),
    "slow": (
        f"// XFAIL: *\n// RUN: {LOWER} | not --crash {RUNNER}\nfunc.func @main() {{ cf.br ^a\n^a: cf.br ^a }}",
        "after 0.3 s (--timeout)",
    ),
    "latin_1": ("// RUN: mlir-opt %s\n// gr\udcf6ße", ":2: byte 0xf6 is not UTF-8"),
    "a,b:c": ("// RUN: cat %s | FileCheck %s\n// CHECK: {{^}}<&\x1b[2J\x00%0A\n::error::x\n", "<&\\x1b[2J\\x00%0A"),
}
UNSUPPORTED = {
    "tool": ("// RUN: mlir-opt %s\n// RUN: not toyc %s", "'toyc'"),
    "pass": ("// XFAIL: *\n// RUN: not mlir-opt %s -test-my-pass", "test-my-pass"),
    "dialect": ("// RUN: not mlir-opt %s\nsparse_tensor.yield", "sparse_tensor.yield"),
    "own_dialect": ('// RUN: not mlir-opt %s\n"toy.print"() : () -> ()', "'toy'"),
    "extension": ('// RUN: mlir-opt %s\n"transform.toy.step"() : () -> ()', "transform.toy.step"),
    "library": (f"// RUN: {LOWER} | mlir-runner -shared-libs=libmine.so{MAIN}", "libmine.so"),
    "option": (f"// RUN: mlir-opt %s | FileCheck %s --stats\n// CHECK: main{MAIN}", "--stats"),
    "valued_option": ("// RUN: mlir-opt %s --mlir-elide-elementsattrs-if-larger 4", "if-larger"),
    "choice": ("// RUN: mlir-opt %s --one-shot-bufferize=unknown-type-conversion=other", "must be one of"),
    "debug_info": ("// RUN: mlir-opt %s -mlir-print-debuginfo | FileCheck %s\n// CHECK-NOT: loc", "debuginfo"),
    "amd": (
        "// RUN: mlir-opt %s -gpu-kernel-outlining -convert-gpu-to-rocdl -rocdl-attach-target -gpu-to-llvm "
        f"-reconcile-unrealized-casts -gpu-module-to-binary | {RUNNER},%mlir_rocm_runtime{LAUNCHES}",
        "AMD",
    ),
    "other_opt": ("// RUN: toy-opt %s", "--alias toy-opt=mlir-opt"),
    "remove": ("// RUN: rm -f %s", "can be removed"),
    "translation": ("// RUN: mlir-translate %s --import-llvm", "only --mlir-to-llvmir"),
    "substitution": ("// RUN: mlir-opt %s %my_flags", "--substitute '%my_flags="),
    "background": ("// RUN: mlir-opt %s & cat", "'&'"),
    "write": ("// RUN: mlir-opt %s > %S/written", "starts with %t"),
    "read": ("// RUN: cat %S/../../outside", "outside the test's folder"),
    "requires": ("// REQUIRES: asserts\n// RUN: mlir-opt %s", "REQUIRES: asserts"),
    "declared": ("// UNSUPPORTED: absent, lowerdeck\n// RUN: mlir-opt %s", "UNSUPPORTED: lowerdeck"),
    "two_errors": (VERIFY + f"// expected-error @+2 {{{{}}}}{BAD}" * 2, "stops at the first error"),
}
