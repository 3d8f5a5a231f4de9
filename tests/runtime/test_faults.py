"""Each way that a run can end early has its status, its code and its line."""

import platform

import pytest

from lowerdeck.ir.types import I64

DECLARATIONS = """
declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @puts(ptr)
declare void @abort()
declare void @exit(i32)
declare void @printI64(i64)
declare void @printMemrefF32(i64, ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
@first = constant [6 x i8] c"first\\00"
@second = constant [7 x i8] c"second\\00"
"""


def located(*lines):
    """A function of `%n` in which each instruction claims to be on line 100 + its index, at column 7."""
    body = [line if line.endswith(":") else f"{line}, !dbg !{100 + index}" for index, line in enumerate(lines)]
    places = [f"!{line} = !DILocation(line: {line}, column: 7, scope: !2)" for line in range(100, 100 + len(lines))]
    return "\n".join(
        [
            DECLARATIONS,
            "define i64 @main(i64 %n) !dbg !2 {",
            *body,
            "}",
            "!llvm.dbg.cu = !{!0}",
            "!llvm.module.flags = !{!3}",
            "!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: LineTablesOnly)",
            '!1 = !DIFile(filename: "input.mlir", directory: "")',
            '!2 = distinct !DISubprogram(name: "main", file: !1, line: 99, scopeLine: 99, unit: !0,'
            " type: !DISubroutineType(types: !{}), spFlags: DISPFlagDefinition)",
            '!3 = !{i32 2, !"Debug Info Version", i32 3}',
            *places,
        ]
    )


@pytest.fixture(params=[0, 2])
def fail(run, request):
    def fail(n, *lines, **settings):
        outcome = run(located(*lines), [I64], [I64], [n], opt_level=request.param, **settings)
        (diagnostic,) = outcome.diagnostics
        line = diagnostic.loc and diagnostic.loc.position.line - 100
        return outcome, (outcome.status, diagnostic.code, line), diagnostic

    return fail


POINTER = "%p = inttoptr i64 %n to ptr"


def test_a_segfault_keeps_the_output_before_it(fail):
    outcome, summary, found = fail(8, "call void @printI64(i64 %n)", POINTER, "%v = load i64, ptr %p", "ret i64 %v")
    assert summary == ("runtime_error", "segfault", 2)
    assert found.loc.position.column == 7
    assert "0x8" in found.message
    assert outcome.execution.stdout == "8"


@pytest.mark.parametrize(
    "call",
    [
        "call void @llvm.memset.p0.i64(ptr %p, i8 0, i64 %n, i1 false)",
        "call i32 @puts(ptr %p)",
        "call void @printMemrefF32(i64 1, ptr %p)",
    ],
)
def test_a_fault_in_a_library_names_the_call(fail, call):
    assert fail(4000, POINTER, call, "ret i64 0")[1] == ("runtime_error", "segfault", 1)


def test_a_call_through_a_wild_pointer(fail):
    assert fail(16, POINTER, "call void %p()", "ret i64 0")[1][:2] == ("runtime_error", "segfault")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps on division")
@pytest.mark.parametrize("n", [0, -1])
def test_division(fail, n):
    summary = fail(n, "%q = sdiv i64 -9223372036854775808, %n", "ret i64 %q")[1]
    assert summary == ("runtime_error", "division_by_zero", 0)


def test_endless_recursion(fail):
    summary = fail(0, "%m = add i64 %n, 1", "%r = call i64 @main(i64 %m)", "call void @printI64(i64 %r)", "ret i64 0")[
        1
    ]
    assert summary[:2] == ("runtime_error", "stack_overflow")
    assert summary[2] in (-1, 1)


def test_a_huge_alloca_does_not_leap_the_stack(fail):
    summary = fail(
        2**28, "%p = alloca i8, i64 %n", "store volatile i8 0, ptr %p", "call i32 @puts(ptr %p)", "ret i64 0"
    )
    assert summary[1] == ("runtime_error", "stack_overflow", 0)


@pytest.mark.parametrize(("n", "message", "line"), [(1, "first", 3), (2, "second", 7)])
def test_each_assertion_has_its_message_and_line(fail, n, message, line):
    _, summary, found = fail(
        n,
        "switch i64 %n, label %fine [i64 1, label %one i64 2, label %two]",
        *("one:", "call i32 @puts(ptr @first)", "call void @abort()", "unreachable"),
        *("two:", "call i32 @puts(ptr @second)", "call void @abort()", "unreachable"),
        *("fine:", "ret i64 0"),
    )
    assert summary == ("runtime_error", "assertion_failed", line)
    assert found.message == f"assertion failed: {message}"


def test_abort_does_not_borrow_an_earlier_line(fail):
    found = fail(1, "call i32 @puts(ptr @first)", "call void @printI64(i64 1)", "call void @abort()", "ret i64 0")[2]
    assert found.message == "the program aborted"


@pytest.mark.parametrize("lines", [("call void @llvm.trap()", "ret i64 0"), ("unreachable",)])
def test_traps(fail, lines):
    assert fail(0, *lines)[1][:2] == ("runtime_error", "trap")


@pytest.mark.parametrize("size", [2**31, 2**50, -8])
def test_a_failed_allocation_names_the_limit(fail, size):
    _, summary, found = fail(size, "%p = call ptr @malloc(i64 %n)", "%a = ptrtoint ptr %p to i64", "ret i64 %a")
    assert summary == ("limit_exceeded", "limit_exceeded", 0)
    assert "memory limit of 2,048 MiB" in found.message


def test_a_double_free(run):
    program = located(
        "%p = call ptr @malloc(i64 %n)", "call void @free(ptr %p)", "call void @free(ptr %p)", "ret i64 0"
    )
    (found,) = run(program, [I64], [I64], [904], opt_level=0).diagnostics
    assert (found.code, found.loc.position.line) == ("double_free", 102)


def test_endless_printing_is_cut_short_and_timed_out(fail):
    lines = "br label %loop", "loop:", "call void @printI64(i64 %n)", "br label %loop"
    outcome, summary, _ = fail(10**15, *lines, timeout_s=0.3)
    assert summary[:2] == ("timeout", "timeout")
    assert outcome.execution.truncated
    assert outcome.execution.stdout == str(10**15) * 2**12


@pytest.mark.parametrize(("prints", "truncated"), [(2**12, False), (2**12 + 1, True), (2**14, True)])
def test_a_finite_program_finishes_past_the_output_limit(run, prints, truncated):
    program = located(
        *("entry:", "br label %loop", "loop:", "%i = phi i64 [0, %entry], [%next, %loop]"),
        *(f"call void @printI64(i64 {10**15})", "%next = add i64 %i, 1", "%more = icmp slt i64 %next, %n"),
        *("br i1 %more, label %loop, label %done", "done:", "ret i64 %next"),
    )
    execution = run(program, [I64], [I64], [prints]).execution
    assert (execution.results, len(execution.stdout), execution.truncated) == ([prints], 2**16, truncated)


def test_exit(run):
    program = "declare void @exit(i32)\ndefine void @main() {{ call void @exit(i32 {})\nunreachable }}"
    assert run(program.format(0)).status == "ok"
    failed = run(program.format(3))
    assert (failed.status, failed.diagnostics[0].code) == ("runtime_error", "exited")
    assert "exit(3)" in failed.diagnostics[0].message


@pytest.mark.parametrize("opt_level", [0, 3])
def test_endless_tail_recursion_overflows_at_every_level(run, opt_level):
    outcome = run(located("%r = call i64 @main(i64 %n)", "ret i64 %r"), [I64], [I64], [0], opt_level=opt_level)
    assert outcome.diagnostics[0].code == "stack_overflow"
