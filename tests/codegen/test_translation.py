"""The llvm dialect as input: its syntax, and what it does when it runs."""

import pytest

from lowerdeck_api import Limits
from support import assert_round_trips, fails, lower, needs, respond, run, transform, upstream, upstream_run

TOUR = r"""
llvm.func @printf(!llvm.ptr, ...) -> i32
llvm.mlir.global private constant @format("%ld %f\0A\00")
llvm.mlir.global internal @counter(5 : i64) {alignment = 16 : i64} : i64
llvm.mlir.global internal constant @table(dense<[[1.5, 0.1], [-3.0, 1.0e30]]> : tensor<2x2xf32>)
  : !llvm.array<2 x array<2 x f32>>
llvm.mlir.global internal @record() : !llvm.struct<"record", (i8, ptr, array<2 x i32>)> {
  %0 = llvm.mlir.zero : !llvm.struct<"record", (i8, ptr, array<2 x i32>)>
  %1 = llvm.mlir.addressof @table : !llvm.ptr
  %2 = llvm.getelementptr inbounds %1[1] : (!llvm.ptr) -> !llvm.ptr, f32
  %3 = llvm.insertvalue %2, %0[1] : !llvm.struct<"record", (i8, ptr, array<2 x i32>)>
  %4 = llvm.mlir.constant(77 : i32) : i32
  %5 = llvm.insertvalue %4, %3[2, 1] : !llvm.struct<"record", (i8, ptr, array<2 x i32>)>
  llvm.return %5 : !llvm.struct<"record", (i8, ptr, array<2 x i32>)>
}
llvm.func internal fastcc @show(%n: i64 {llvm.noundef}, %x: f32)
    attributes {no_inline, passthrough = ["cold", ["a", "b"]]} {
  %0 = llvm.mlir.addressof @format : !llvm.ptr
  %1 = llvm.fpext %x : f32 to f64
  %2 = llvm.call @printf(%0, %n, %1) vararg(!llvm.func<i32 (ptr, ...)>) : (!llvm.ptr, i64, f64) -> i32
  llvm.return
}
llvm.func @pick(%c: i1, %a: i64, %b: i64) -> i64 {
  llvm.cond_br %c weights([1, 9]), ^join(%a : i64), ^join(%b : i64)
^join(%x: i64):
  llvm.switch %x : i64, ^end(%a : i64) [
    5: ^end(%b : i64),
    -1: ^end(%x : i64)
  ]
^end(%y: i64):
  llvm.return %y : i64
}
llvm.func @main() {
  %true = llvm.mlir.constant(true) : i1
  %one = llvm.mlir.constant(true) : i64
  %counter = llvm.mlir.addressof @counter : !llvm.ptr
  %old = llvm.atomicrmw add %counter, %one monotonic : !llvm.ptr, i64
  %new = llvm.load volatile %counter atomic acquire {alignment = 8 : i64} : !llvm.ptr -> i64
  %swap = llvm.cmpxchg %counter, %new, %one acq_rel monotonic : !llvm.ptr, i64
  llvm.fence seq_cst
  %picked = llvm.call @pick(%true, %old, %new) : (i1, i64, i64) -> i64
  %record = llvm.mlir.addressof @record : !llvm.ptr
  %fields = llvm.load %record : !llvm.ptr -> !llvm.struct<"record", (i8, ptr, array<2 x i32>)>
  %place = llvm.extractvalue %fields[1] : !llvm.struct<"record", (i8, ptr, array<2 x i32>)>
  %tenth = llvm.load %place : !llvm.ptr -> f32
  llvm.call fastcc @show(%picked, %tenth) : (i64, f32) -> ()
  %small = llvm.extractvalue %fields[2, 1] : !llvm.struct<"record", (i8, ptr, array<2 x i32>)>
  %wide = llvm.zext nneg %small : i32 to i64
  %shifted = llvm.shl %wide, %one overflow<nsw, nuw> : i64
  %lanes = llvm.mlir.constant(dense<[1.0, 4.0, 9.0, 16.0]> : vector<4xf32>) : vector<4xf32>
  %roots = llvm.intr.sqrt(%lanes) {fastmathFlags = #llvm.fastmath<nnan>} : (vector<4xf32>) -> vector<4xf32>
  %mixed = llvm.shufflevector %lanes, %roots [7, 0] : vector<4xf32>
  %sum = "llvm.intr.vector.reduce.fadd"(%tenth, %mixed) : (f32, vector<2xf32>) -> f32
  llvm.call fastcc @show(%shifted, %sum) : (i64, f32) -> ()
  %slot = llvm.alloca %one x vector<4xf32> : (i64) -> !llvm.ptr
  llvm.store %lanes, %slot {nontemporal} : vector<4xf32>, !llvm.ptr
  %mask = llvm.fcmp "ogt" %lanes, %roots : vector<4xf32>
  llvm.intr.masked.store %roots, %slot, %mask {alignment = 4 : i32} : vector<4xf32>, vector<4xi1> into !llvm.ptr
  %read = llvm.intr.masked.load %slot, %mask, %lanes {alignment = 4 : i32}
    : (!llvm.ptr, vector<4xi1>, vector<4xf32>) -> vector<4xf32>
  %most = llvm.intr.vector.reduce.fmax(%read) : (vector<4xf32>) -> f32
  %bits = llvm.call_intrinsic "llvm.ctpop"(%wide) : (i64) -> i64
  llvm.call fastcc @show(%bits, %most) : (i64, f32) -> ()
  llvm.return
}
"""
PRINTED = "6 0.100000\n154 5.100000\n4 4.000000\n"


@pytest.mark.parametrize("opt_level", [0, 2])
def test_a_tour_of_the_dialect_runs(opt_level):
    assert run(TOUR, opt_level=opt_level).stdout == PRINTED


def test_upstream_agrees_with_the_tour():
    assert_round_trips(TOUR)
    assert upstream_run(TOUR, "") == PRINTED


@needs("mlir-translate-22", "llvm-as-22")
def test_upstreams_import_of_our_output_runs_the_same():
    imported = upstream("mlir-translate-22", "--import-llvm", text=lower(TOUR).llvm_ir)
    assert run(imported).stdout == PRINTED


def test_what_a_c_compiler_adds_is_read():
    llvm_ir = """
    $twice = comdat any
    @pair = global [2 x i32] [i32 20, i32 21]
    @second = internal alias i32, getelementptr (i8, ptr @pair, i64 4)
    @double = alias i32 (i32), ptr @twice
    define linkonce_odr i32 @twice(i32 %x) comdat !dbg !5 {
      #dbg_value(i32 %x, !8, !DIExpression(), !9)
      call void @llvm.experimental.noalias.scope.decl(metadata !10)
      %y = add i32 %x, %x
      ret i32 %y
    }
    define i32 @main() {
      %copy = alloca i32
      call void @llvm.memcpy.inline(ptr %copy, ptr @second, i64 4, i1 0)
      %x = load i32, ptr %copy
      %lanes = insertelement <4 x i32> splat (i32 1), i32 %x, i32 1
      %most = call i32 @llvm.vp.reduce.smax(i32 0, <4 x i32> %lanes, <4 x i1> splat (i1 1), i32 3)
      %y = call i32 @twice(i32 %most)
      ret i32 %y
    }
    !llvm.module.flags = !{!1}
    !llvm.linker.options = !{!2}
    !llvm.dbg.cu = !{!3}
    !1 = !{i32 2, !"Debug Info Version", i32 3}
    !2 = !{!"-lm"}
    !3 = distinct !DICompileUnit(language: DW_LANG_C, file: !4, emissionKind: FullDebug)
    !4 = !DIFile(filename: "a.c", directory: "")
    !5 = distinct !DISubprogram(name: "twice", file: !4, type: !6, spFlags: DISPFlagDefinition, unit: !3)
    !6 = !DISubroutineType(types: !{})
    !8 = !DILocalVariable(name: "x", scope: !5)
    !9 = !DILocation(line: 1, scope: !5)
    !10 = !{!11}
    !11 = distinct !{!11, !12}
    !12 = distinct !{!12}
    """
    imported = upstream("mlir-translate-22", "--import-llvm", text=llvm_ir)
    upstream("mlir-opt-22", text=transform(imported, ""))
    translated = lower(imported).llvm_ir
    assert all(part in translated for part in ("$twice = comdat any", "@double = alias"))
    assert run(imported).results == [42]


def test_intrinsics_are_declared_under_their_full_names():
    assert "declare <4 x float> @llvm.sqrt.v4f32(<4 x float>)" in lower(TOUR).llvm_ir


@pytest.mark.parametrize(
    ("type", "literal", "bits"),
    [
        ("f16", "0x7E01", 0x7E01),
        ("bf16", "-2.5", 0xC020),
        ("f32", "0.1", 0x3DCCCCCD),
        ("f32", "0x7FC00123", 0x7FC00123),
        ("f32", "0x00000001", 1),
        ("f32", "-0.0", 0x80000000),
        ("f64", "0.1", 0x3FB999999999999A),
        ("f80", "1.5", 0x3FFFC000000000000000),
        ("f128", "1.5", 0x3FFF8 << 108),
    ],
)
def test_a_float_constant_keeps_its_bits(type, literal, bits):
    width = int(type.lstrip("bf"))
    ir = f"""func.func @main() -> i{width} {{
      %x = arith.constant {literal} : {type}
      %bits = arith.bitcast %x : {type} to i{width}
      return %bits : i{width}
    }}"""
    assert run(ir).results[0] % 2**width == bits


def test_a_very_wide_integer_keeps_its_value():
    number = -(3**400)
    ir = f"func.func @main() -> i700 {{\n %x = arith.constant {number} : i700\n return %x : i700 }}"
    assert run(ir).results == [number]


def test_names_and_strings_stay_text():
    name = r"a\22 b;\0A}\\ é"
    ir = f"""func.func private @"{name}"() {{
      vector.print str "{name}%s"
      return
    }}
    func.func @main() {{
      call @"{name}"() : () -> ()
      return
    }}"""
    assert run(ir).stdout == 'a" b;\n}\\ é%s'


def test_constructors_run_first():
    ir = """llvm.mlir.global internal @n(1 : i32) : i32
    llvm.func @start() {
      %p = llvm.mlir.addressof @n : !llvm.ptr
      %v = llvm.mlir.constant(9 : i32) : i32
      llvm.store %v, %p : i32, !llvm.ptr
      llvm.return
    }
    llvm.mlir.global_ctors ctors = [@start], priorities = [0 : i32], data = [#llvm.zero]
    llvm.func @main() -> i32 {
      %p = llvm.mlir.addressof @n : !llvm.ptr
      %v = llvm.load %p : !llvm.ptr -> i32
      llvm.return %v : i32
    }"""
    assert run(ir).results == [9]


def test_nested_modules_keep_their_own_symbols():
    def module(number, caller):
        return f"""func.func private @value() -> i32 {{
          %n = arith.constant {number} : i32
          return %n : i32
        }}
        func.func @{caller}() -> i32 {{
          %n = call @value() : () -> i32
          return %n : i32
        }}"""

    ir = f"{module(1, 'outer')}\nmodule {{ {module(2, 'inner')} }}"
    assert [run(ir, entry=entry).results for entry in ("outer", "inner")] == [[1], [2]]


def test_a_large_constant_is_written_once_however_often_it_is_used():
    type = "vector<500xi32>"
    uses = "".join(f"%{i} = arith.addi %c, %a : {type}\n" for i in range(200))
    ir = f"func.func @f(%a: {type}) {{\n%c = arith.constant dense<{list(range(500))}> : {type}\n{uses} return }}"
    assert lower(ir).llvm_ir.count("i32 499") == 1


def test_splats_count_towards_one_limit_and_zeros_are_free():
    def array(name, number):
        return f"llvm.mlir.global @{name}(dense<{number}> : tensor<600xi32>) : !llvm.array<600 x i32>\n"

    limits = Limits(constant_elements=1000)
    assert respond(array("a", 1) + array("b", 0), limits=limits).status == "ok"
    error = fails(array("a", 1) + array("b", 2), limits=limits)
    assert (error.code, error.line) == ("limit_exceeded", 2)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ('llvm.call_intrinsic "llvm.no.such.thing"(%a) : (i32) -> ()', "invalid_llvm_ir"),
        ("%0 = llvm.intr.bswap(%b) : (i8) -> i8", "invalid_llvm_ir"),
        ('llvm.inline_asm "nop", "=r,=r" %a : (i32) -> ()', "invalid_llvm_ir"),
        ("%0 = llvm.bitcast %p : !llvm.ptr to !llvm.ptr<1>", "invalid_op"),
        ("llvm.call @missing() : () -> ()", "undefined_symbol"),
    ],
)
def test_what_llvm_would_refuse_is_an_error_at_its_line(body, code):
    error = fails(f"llvm.func @f(%a: i32, %b: i8, %p: !llvm.ptr) {{\n  {body}\n  llvm.return\n}}")
    assert (error.code, error.line) == (code, 2)


def test_an_unknown_symbol_is_an_error_only_when_the_program_runs():
    ir = "func.func private @fopen()\nfunc.func @main() {\n  call @fopen() : () -> ()\n  return\n}"
    response = respond(ir, execute={})
    assert "declare void @fopen()" in response.llvm_ir
    assert [(error.code, error.line) for error in response.diagnostics] == [("unresolved_symbol", 3)]


@pytest.mark.parametrize(
    ("triple", "instruction"), [("x86_64", "mulss"), ("aarch64", "fmul"), ("riscv64", "fmul.s"), ("wasm32", "f32.mul")]
)
def test_assembly_for_each_target(triple, instruction):
    ir = """func.func @square(%n: index, %x: f32) -> memref<?xf32> {
      %m = memref.alloc(%n) : memref<?xf32>
      %y = arith.mulf %x, %x : f32
      affine.store %y, %m[0] : memref<?xf32>
      return %m : memref<?xf32>
    }"""
    response = lower(ir, emit=["assembly", "optimized_llvm_ir"], target={"triple": triple})
    assert instruction in response.assembly
    assert "@square(" in response.optimized_llvm_ir
    assert response.llvm_ir is None


def test_the_line_map_and_the_signatures_point_at_the_source():
    ir = "// square\nfunc.func @f(%x: f32) -> f32 {\n  %y = arith.mulf %x, %x : f32\n  return %y : f32\n}"
    response = lower(ir, emit=["llvm_ir", "line_map", "signatures"])
    sources = dict(zip(response.llvm_ir.splitlines(), response.line_map, strict=True))
    assert sources["  %1 = fmul float %0, %0"] == 3
    (signature,) = response.signatures
    assert signature.model_dump(include={"name", "line", "parameters", "results"}) == {
        "name": "f",
        "line": 2,
        "parameters": [{"name": "%x", "type": "f32"}],
        "results": ["f32"],
    }
