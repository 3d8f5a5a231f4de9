"""Targets, verification, code generation and symbols."""

import pytest

from lowerdeck.codegen import native, targets
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded
from lowerdeck.ir.location import Location
from lowerdeck.ir.types import F32, F64, I32, I64
from lowerdeck.runtime import CodegenTimeout
from lowerdeck_api.models import Target

SCALE = """
define void @scale(ptr noalias %data, i32 %count) {
entry:
  br label %loop
loop:
  %i = phi i32 [0, %entry], [%next, %loop]
  %at = getelementptr float, ptr %data, i32 %i
  %old = load float, ptr %at
  %new = fmul float %old, 3.0
  store float %new, ptr %at
  %next = add nsw i32 %i, 1
  %more = icmp slt i32 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


def generate(sandbox, llvm_ir, timeout_s=30, **target):
    return sandbox.generate(llvm_ir, Target(**target), optimized=True, assembly=True, timeout_s=timeout_s)


def test_verify_gives_the_line_of_a_parse_error():
    native.verify(SCALE)
    with pytest.raises(native.InvalidLLVMIR, match="undefined value") as caught:
        native.verify("\ndefine i32 @f() {\nret i32 %missing\n}")
    assert caught.value.line == 3


@pytest.mark.parametrize("flags", ["", '!llvm.module.flags = !{!0}\n!0 = !{i32 2, !"Debug Info Version", i32 3}'])
def test_verify_refuses_invalid_ir_without_aborting(flags):
    with pytest.raises(native.InvalidLLVMIR, match="dominate"):
        native.verify("define i32 @f() {\n%a = add i32 %b, 1\n%b = add i32 1, 1\nret i32 %a\n}\n" + flags)


@pytest.mark.parametrize("triple", targets.TRIPLES)
def test_every_triple_has_assembly(sandbox, triple):
    multiply = {"x86_": "mulss", "aarc": "fmul", "risc": "fmul.s", "wasm": "f32.mul"}[triple[:4]]
    assert multiply in generate(sandbox, SCALE, triple=triple, opt_level=1).assembly


def test_layouts():
    assert targets.layout_for(Target(triple="wasm32")).pointer_width == 32
    triple, data_layout, pointer_width = targets.layout_for(Target(triple="arm64"))
    assert (triple, data_layout[:5], pointer_width) == ("aarch64-unknown-linux-gnu", "e-m:e", 64)


def test_llvm_knows_every_listed_processor(capfd):
    for architecture, processors in targets.PROCESSORS.items():
        for cpu in processors:
            targets.backend(targets.ALIASES[architecture]).create_target_machine(cpu=cpu).close()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("target", "mentioned"),
    [
        (Target(triple="sparc"), "aarch64-unknown-linux-gnu"),
        (Target(triple="x86-64", cpu="i386"), "znver4"),
        (Target(triple="riscv64", cpu="skylake"), "sifive-u74"),
    ],
)
def test_a_bad_target_names_the_valid_ones(target, mentioned):
    with pytest.raises(CompileError, match=mentioned):
        targets.layout_for(target)


@pytest.mark.parametrize(("opt_level", "vectorized"), [(0, False), (1, False), (2, True), (3, True)])
def test_loops_are_vectorized_from_level_2(sandbox, opt_level, vectorized):
    assert ("x float>" in generate(sandbox, SCALE, opt_level=opt_level).optimized_llvm_ir) == vectorized


def test_an_llvm_abort_is_a_compile_error(sandbox, run):
    program = "define i32 @main() { %r = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()\nret i32 %r }"
    with pytest.raises(CompileError, match="Cannot select"):
        generate(sandbox, program)
    with pytest.raises(CompileError, match="Cannot select"):
        run(program, outputs=[I32])
    with pytest.raises(CompileError, match="nonsense"):
        run('define void @main() { call void asm sideeffect "nonsense", ""()\nret void }')


def test_code_generation_has_a_deadline(sandbox):
    with pytest.raises(CodegenTimeout):
        generate(sandbox, SCALE, timeout_s=0)


def test_a_foreign_triple_cannot_run(run):
    with pytest.raises(CompileError, match="cannot run on this server"):
        run("define void @main() { ret void }", triple="wasm32")


def test_an_unknown_symbol_is_refused_at_its_line(run):
    with pytest.raises(CompileError) as caught:
        run("", externals={"malloc": Location.at(1, 1), "printMemRefF32": Location.at(4, 2)})
    found = caught.value.diagnostic
    assert (found.code, found.loc.position) == ("unresolved_symbol", (4, 2))
    assert found.hint == "did you mean 'printMemrefF32'?"


def test_symbols_of_the_process_do_not_leak_in(run):
    with pytest.raises(CompileError, match="needs 'getpid'"):
        run("declare i32 @getpid()\ndefine i32 @main() { %r = call i32 @getpid()\nret i32 %r }", outputs=[I32])


@pytest.mark.parametrize("opt_level", [0, 2])
def test_the_users_definition_of_a_built_in_wins(run, opt_level):
    program = """
    define double @cos(double %x) {
      %c = call double @llvm.cos.f64(double %x)
      %r = fadd double %c, 10.0
      ret double %r
    }
    define i32 @abs(i32 %x) { ret i32 7 }
    define {double, double, i32} @main(double %x) {
      %a = call double @cos(double %x)
      %b = call double @cos(double 0.0)
      %c = call i32 @abs(i32 -1)
      %1 = insertvalue {double, double, i32} poison, double %a, 0
      %2 = insertvalue {double, double, i32} %1, double %b, 1
      %3 = insertvalue {double, double, i32} %2, i32 %c, 2
      ret {double, double, i32} %3
    }"""
    assert run(program, [F64], [F64, F64, I32], [0], opt_level=opt_level).execution.results == [11, 11, 7]


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ('a "b" (é)', 'internal fastcc i64 @"a \\22b\\22 (\\C3\\A9)"(i64 noundef range(i64 0, 9) %x) unnamed_addr'),
        ("malloc", "private i64 @malloc(i64 %x) alwaysinline align 32"),
        ("lowerdeck.call", 'coldcc i64 @lowerdeck.call(i64 %x) section ".mine"'),
    ],
)
def test_any_function_can_be_the_entry(run, name, header):
    program = f"define {header} {{\n%r = add i64 %x, 1\nret i64 %r\n}}"
    assert run(program, [I64], [I64], [4], name=name).execution.results == [5]


def test_a_signature_mismatch_is_never_called(run):
    with pytest.raises(CompileError, match=r"lowered to i32 \(i32\).*laid out for i64 \(i32\)"):
        run("define i32 @main(i32 %x) { ret i32 %x }", [I32], [I64], [1])


@pytest.mark.parametrize("opt_level", [0, 2])
def test_constructors_and_destructors_run_by_priority(run, opt_level):
    functions = "".join(
        f"define internal void @{name}() {{ call i32 @putchar(i32 {ord(name)})\nret void }}\n" for name in "abmyz"
    )

    program = f"""
    declare i32 @putchar(i32)
    %row = type {{i32, ptr, ptr}}
    @llvm.global_ctors = appending global [2 x %row]
      [%row {{i32 9, ptr @b, ptr null}}, %row {{i32 1, ptr @a, ptr null}}]
    @llvm.global_dtors = appending global [2 x %row]
      [%row {{i32 1, ptr @z, ptr null}}, %row {{i32 9, ptr @y, ptr null}}]
    {functions}"""
    assert run(program, name="m", opt_level=opt_level).execution.stdout == "abmyz"


def test_multiply_and_add_are_not_fused(run):
    program = "define float @main(float %a, float %c) { %p = fmul float %a, %a\n%s = fadd float %p, %c\nret float %s }"
    outcome = run(program, [F32, F32], [F32], [1 + 2**-12, -(1 + 2**-11)], opt_level=3)
    assert outcome.execution.results == [0]


@pytest.mark.parametrize("opt_level", [0, 2])
def test_a_thread_local_global(run, opt_level):
    program = """
@counter = dso_local thread_local(initialexec) global i32 41
define i32 @main() {
  %at = call ptr @llvm.threadlocal.address.p0(ptr @counter)
  %value = load i32, ptr %at
  ret i32 %value
}"""
    assert run(program, outputs=[I32], opt_level=opt_level).execution.results == [41]


def test_a_huge_global_names_the_memory_limit(run):
    program = f"@g = global [{2**40} x i8] zeroinitializer\ndefine i64 @main() {{ ret i64 ptrtoint (ptr @g to i64) }}"
    with pytest.raises(LimitExceeded, match="memory limit"):
        run(program, outputs=[I64])
