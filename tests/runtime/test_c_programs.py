"""Whole C programs: main's command line, the standard streams, and the C library."""

import re
import time

import pytest
from pydantic import ValidationError

from lowerdeck_api import ExecuteOptions
from support import fails, lower, respond

TYPES = {"p": "!llvm.ptr", "i": "i32", "l": "i64", "d": "f64", ".": "..."}
LIBC = dict(
    re.findall(
        r"(\w+)=(\S+)",
        """fprintf=pp.:i snprintf=plp.:i sprintf=pp.:i fputs=pp:i fputc=ip:i fwrite=pllp:l fflush=p:i puts=p:i
        strlen=p:l strcmp=pp:i strcpy=pp:p strncpy=ppl:p strcat=pp:p strchr=pi:p strdup=p:p strndup=pl:p memchr=pil:p
        atoi=p:i strtol=ppi:l strtod=pp:d posix_memalign=pll:i malloc=l:p free=p: exit=i: gettimeofday=pp:i
        clock_gettime=ip:i clock=:l""",
    )
)


def program(body):
    """A line `[%r =] name(operands)` is a call. An operand is a value, a number or a string, or has a type: `%x:d`."""
    top, lines = {}, []

    def operand(text, kind):
        name = f"%v{len(lines)}"
        if text[0] == '"':
            top[name] = f'llvm.mlir.global internal constant @s{name[1:]}({text[:-1]}\\00")'
            lines.append(f"{name} = llvm.mlir.addressof @s{name[1:]} : !llvm.ptr")
        elif text.isdigit():
            lines.append(f"{name} = llvm.mlir.constant({text} : {TYPES[kind]}) : {TYPES[kind]}")
        return text if text[0] == "%" else name

    for line in filter(None, map(str.strip, body.splitlines())):
        if not (call := re.fullmatch(r"(%\w+ = )?(\w+)\((.*)\)", line)):
            lines.append(line)
            continue
        inputs, result = LIBC[call[2]].split(":")
        given = [word.partition(":") for word in re.findall(r'"[^"]*"|[^, ]+', call[3])]
        kinds = [kind or inputs[at] for at, (_, _, kind) in enumerate(given)]
        values = [operand(text, kind) for (text, _, _), kind in zip(given, kinds, strict=True)]
        declared, returned = ", ".join(map(TYPES.get, inputs)), TYPES.get(result, "()")
        top[call[2]] = f"llvm.func @{call[2]}({declared}) -> {returned}"
        variadic = f" vararg(!llvm.func<{returned} ({declared})>)" * ("." in inputs)
        type = f"({', '.join(map(TYPES.get, kinds))}) -> {returned}"
        lines.append(f"{call[1] or ''}llvm.call @{call[2]}({', '.join(values)}){variadic} : {type}")
    streams = "".join(
        f"%{name}_at = llvm.mlir.addressof @{name} : !llvm.ptr\n"
        f"%{name} = llvm.load %{name}_at : !llvm.ptr -> !llvm.ptr\n"
        for name in ("stdout", "stderr")
    )
    words = "".join(
        f"%at{n} = llvm.getelementptr %argv[{n}] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr\n"
        f"%word{n} = llvm.load %at{n} : !llvm.ptr -> !llvm.ptr\n"
        for n in range(4)
        if f"%word{n}" in body
    )
    return "\n".join(
        [
            *top.values(),
            "llvm.mlir.global external @stdout() : !llvm.ptr",
            "llvm.mlir.global external @stderr() {dso_local} : !llvm.ptr",
            "llvm.func @main(%argc: i32, %argv: !llvm.ptr) -> i32 {",
            "%null = llvm.mlir.zero : !llvm.ptr\n%n = llvm.mlir.constant(2 : i64) : i64",
            "%slot = llvm.alloca %n x i64 : (i64) -> !llvm.ptr",
            streams + words,
            *lines,
            "llvm.return %argc : i32\n}",
        ]
    )


WHOLE = program("""
    fprintf(%stdout, "%s %s %p|", %word0:p, %word1:p, %word3:p)
    %i = atoi(%word2)
    %l = strtol(%word2, %slot, 16)
    %rest = llvm.load %slot : !llvm.ptr -> !llvm.ptr
    %d = strtod(%word2, %null)
    posix_memalign(%slot, 4096, 32)
    %text = llvm.load %slot : !llvm.ptr -> !llvm.ptr
    %refused = posix_memalign(%slot, 24, 32)
    snprintf(%text, 32, "%d %ld %s %.2f %d", %i:i, %l:l, %rest:p, %d:d, %refused:i)
    strcat(%text, "!")
    %copy = strdup(%text)
    %head = strndup(%text, 2)
    %length = strlen(%copy)
    fwrite(%copy, 1, %length, %stdout)
    fputc(10, %stdout)
    fflush(%stdout)
    %tail = strchr(%copy, 46)
    fputs(%tail, %stderr)
    fputs(%head, %stderr)
    free(%head)
    free(%copy)
    free(%text)
""")


@pytest.mark.parametrize(("level", "options"), [(0, {}), (2, {"repeat": 2}), (2, {"checks": True})])
def test_a_program_reads_its_command_line_and_writes_to_both_streams(level, options):
    response = lower(WHOLE, execute={"argv": ["né e", "12.5"], **options}, target={"opt_level": level})
    ran = response.execution
    assert (ran.stdout, ran.stderr) == ("main né e (nil)|12 18 .5 12.50 22!\n", ".5 12.50 22!12")
    assert (ran.results, ran.args, response.diagnostics) == ([3], [], [])


def test_the_clocks_work_in_the_sandbox_and_exit_gives_mains_result():
    ir = program("""
        gettimeofday(%slot, %null)
        %first = llvm.load %slot : !llvm.ptr -> i64
        clock_gettime(0, %slot)
        %second = llvm.load %slot : !llvm.ptr -> i64
        %ticks = clock()
        fprintf(%stdout, "%ld %ld %ld", %first:l, %second:l, %ticks:l)
        exit(7)
    """)
    start, ran = int(time.time()), lower(ir, execute={}).execution
    first, second, ticks = map(int, ran.stdout.split())
    assert start <= first <= second <= time.time()
    assert ticks > 0
    assert ran.results == [7]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ('strcpy(%p, "four")', "out_of_bounds"),
        ('strcpy(%p, "ab")\nstrcat(%p, "cd")', "out_of_bounds"),
        ('sprintf(%p, "%d", 1234:i)', "out_of_bounds"),
        ('strncpy(%p, "four", 4)\n%r = strlen(%p)', "out_of_bounds"),
        ("%r = atoi(%p)", "uninitialized_read"),
        ('%q = strdup("x")\nfree(%q)\nfputs(%q, %stdout)', "use_after_free"),
        ('snprintf(%p, 4, "%d", 123456:i)\n%r = memchr(%p, 50, 99)\nposix_memalign(%slot, 8, 8)\nfree(%p)', "leak"),
    ],
)
def test_checks_follow_strings_into_the_library(body, code):
    response = respond(program(f"%p = malloc(4)\n{body}"), execute={"checks": True}, target={"opt_level": 0})
    assert [diagnostic.code for diagnostic in response.diagnostics] == [code]


@pytest.mark.parametrize(
    ("declaration", "use"),
    [
        ("llvm.mlir.global external @stderr() : i32", "llvm.mlir.addressof @stderr : !llvm.ptr"),
        ("llvm.mlir.global external @time() : i64", "llvm.mlir.addressof @time : !llvm.ptr"),
        ("llvm.func @stdout() -> !llvm.ptr", "llvm.call @stdout() : () -> !llvm.ptr"),
        ("llvm.func @strlen() -> !llvm.ptr", "llvm.call @strlen() : () -> !llvm.ptr"),
    ],
)
def test_a_wrong_declaration_is_refused(declaration, use):
    error = fails(f"{declaration}\nllvm.func @main() {{\n%p = {use}\nllvm.return\n}}", execute={})
    assert (error.code, error.line) == ("builtin_type", 1)


def test_argv_and_args_are_not_mixed_up():
    assert "execute.argv" in fails(program(""), execute={"args": [1, 0]}).hint
    assert fails("func.func @main(%x: i32) { return }", execute={"argv": ["1"]}).code == "bad_argument"
    with pytest.raises(ValidationError):
        ExecuteOptions(argv=["a\0b"])
