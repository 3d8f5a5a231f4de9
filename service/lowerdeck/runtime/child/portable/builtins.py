"""builtins.ll, with the functions that differ only in their element type."""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

from lowerdeck.codegen.targets import layout_of
from lowerdeck.runtime import symbols

ABORT = "lowerdeck.abort"
# Read at import, since a confined child can open no file.
_WRITTEN_OUT = "".join(
    files(__package__).joinpath(name).read_text("ascii") for name in ("builtins.ll", "one_thread.ll")
)
_ASYNC = files("lowerdeck.runtime.child").joinpath("async.ll").read_text("ascii").replace("@lowerdeck.", "@")
_SAY = re.compile(r'^ *say (\S+) "([^"]*)"(.*)', re.MULTILINE)
_LONGEST_MESSAGE = 1024  # a double in %f takes up to 316 characters


class _Element(NamedTuple):
    scalar: str
    format: str
    scalars: int = 1
    tolerance: str = ""
    """The relative error that verifyMemRef allows."""


_ROW = "(%g, %g, %g, %g)"
_ELEMENTS = {
    "I8": _Element("i8", "%c"),
    "I16": _Element("i16", "%lld"),
    "I32": _Element("i32", "%lld"),
    "I64": _Element("i64", "%lld"),
    "Ind": _Element("INDEX", "%llu"),
    "F16": _Element("half", "%g"),
    "BF16": _Element("bfloat", "%g"),
    "F32": _Element("float", "%g", tolerance="1.0e-6"),
    "F64": _Element("double", "%g", tolerance="1.0e-12"),
    "C32": _Element("float", "(%g,%g)", 2),
    "C64": _Element("double", "(%g,%g)", 2),
    "Vector4x4xf32": _Element("float", f"({_ROW},   {_ROW},   {_ROW},  {_ROW})", 16),
}
_FLOAT_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8}
_PRINTED = {"I32": "i32", "I64": "i64", "F16": "i16", "BF16": "i16", "F32": "float", "F64": "double"}
_PUNCTUATION = {"Open": "( ", "Close": " )", "Comma": ", ", "Newline": r"\0A"}


def builtins(triple: str, index_width: int) -> str:
    size, index = f"i{layout_of(triple).pointer_width}", f"i{index_width}"
    parts = [_WRITTEN_OUT, _ASYNC, *_scalar_printers()]
    parts.append(f"define internal i64 @widen(INDEX %n) {{\n%r = {_resize('%n', index, 'i64')}\nret i64 %r\n}}")
    parts.append(f"define internal SIZE @to_size(i64 %n) {{\n%r = {_resize('%n', 'i64', size)}\nret SIZE %r\n}}")
    for suffix, element in _ELEMENTS.items():
        parts += _memref_functions(suffix, element._replace(scalar=element.scalar.replace("INDEX", index)))
    text = "\n".join(parts).replace("SIZE", size).replace("INDEX", index)
    text = text.replace("@WRITE", "@_write" if "windows" in triple else "@write")
    return _expand_says(text + "".join(_aliases(text)), size)


def _resize(value: str, source: str, target: str) -> str:
    cast = "bitcast" if source == target else "sext" if int(source[1:]) < int(target[1:]) else "trunc"
    return f"{cast} {source} {value} to {target}"


def _expand_says(text: str, size: str) -> str:
    """Each becomes a call of a function that holds its format, so that it adds no blocks to its caller."""
    functions: list[str] = []

    def expand(found: re.Match[str]) -> str:
        stream, format, arguments = found.groups()
        name, length = f"@say.{len(functions)}", len(format) - 2 * format.count("\\") + 1
        types = re.findall(r", (i32|i64|double|ptr) ", re.sub(r"\(.*\)", "", arguments))
        listed = "".join(f", {type} %a{position}" for position, type in enumerate(types))
        functions.append(f"""
            {name}.format = private constant [{length} x i8] c"{format}\\00"
            define internal void {name}(i1 %stream{listed}) {{
              %text = alloca [{_LONGEST_MESSAGE} x i8]
              br i1 %stream, label %error, label %output
            error:
              %length = call i32 (ptr, {size}, ptr, ...)
                  @snprintf(ptr %text, {size} {_LONGEST_MESSAGE}, ptr {name}.format{listed})
              call void @put_error(ptr %text, i32 %length)
              ret void
            output:
              call i32 (ptr, ...) @printf(ptr {name}.format{listed})
              ret void
            }}""")
        return f"call void {name}(i1 {stream}{arguments})"

    return _SAY.sub(expand, text) + "".join(functions)


def _define(head: str, *body: str) -> str:
    return "\n".join([f"define {head} {{", *body, "}"])


def _scalar_printers() -> Iterator[str]:
    for suffix, type in _PRINTED.items():
        body = f"%at = alloca {type}", f"store {type} %value, ptr %at", f"call void @show{suffix}(i1 false, ptr %at)"
        yield _define(f"void @print{suffix}({type} %value)", *body, "ret void")
    for suffix, text in _PUNCTUATION.items():
        yield _define(f"void @print{suffix}()", f'say false "{text}"', "ret void")
    yield _define("void @printU64(i64 %value)", 'say false "%llu", i64 %value', "ret void")
    yield _define("void @printString(ptr %text)", 'say false "%s", ptr %text', "ret void")


def _load(element: _Element, pointer: str, position: int) -> tuple[list[str], str]:
    """Instructions that read one scalar as printf takes it, and the typed value."""
    scalar, name = element.scalar, f"{pointer}.{position}"
    wide = "double" if scalar in _FLOAT_BYTES else "i32" if element.format == "%c" else "i64"
    lines = [f"{name}.at = getelementptr {scalar}, ptr {pointer}, i32 {position}"]
    if scalar == "bfloat":  # Not every back end has the type.
        lines += [f"{name}.bits = load i16, ptr {name}.at", f"{name}.low = zext i16 {name}.bits to i32"]
        lines += [f"{name}.high = shl i32 {name}.low, 16", f"{name}.own = bitcast i32 {name}.high to float"]
        scalar = "float"
    else:
        lines.append(f"{name}.own = load {scalar}, ptr {name}.at")
    cast = "bitcast" if scalar == wide else "fpext" if wide == "double" else "sext"
    return [*lines, f"{name} = {cast} {scalar} {name}.own to {wide}"], f"{wide} {name}"


def _equal(suffix: str, element: _Element) -> str:
    body, verdict = [], "true"
    for position in range(element.scalars):
        (left_lines, left), (right_lines, right) = _load(element, "%a", position), _load(element, "%b", position)
        body += left_lines + right_lines
        if element.tolerance:  # The last test fails if either is infinite or NaN.
            body += [
                f"%difference = fsub {left}, %b.0",
                "%error = call double @llvm.fabs.f64(double %difference)",
                f"%magnitude = call double @llvm.fabs.f64({right})",
                f"%allowed = fmul double %magnitude, {element.tolerance}",
                "%same0 = fcmp ole double %error, %allowed",
                "%is_finite = fcmp olt double %error, 0x7FF0000000000000",
            ]
            verdict = "%is_finite"
        else:
            body.append(f"%same{position} = {'fcmp oeq' if 'double' in left else 'icmp eq'} {left}, %b.{position}")
        body.append(f"%all{position} = and i1 {verdict}, %same{position}")
        verdict = f"%all{position}"
    return _define(f"internal i1 @equal{suffix}(ptr %a, ptr %b)", *body, f"ret i1 {verdict}")


def _memref_functions(suffix: str, element: _Element) -> Iterator[str]:
    loads = [_load(element, "%at", position) for position in range(element.scalars)]
    say = f'say %stream "{element.format}", {", ".join(value for _, value in loads)}'
    body = [line for lines, _ in loads for line in lines]
    yield _define(f"internal void @show{suffix}(i1 %stream, ptr %at)", *body, say, "ret void")

    show = f"ptr @show{suffix}"
    size = f"INDEX {element.scalars * (_FLOAT_BYTES.get(element.scalar) or int(element.scalar[1:]) // 8)}"
    ranked = {name: rank for name, (rank, each) in symbols.RANKED_PRINTERS.items() if each == suffix}
    for name, rank in (ranked or {f"printMemref{suffix}": 2}).items():
        call = f"call void @print_memref(ptr @ranked_kind, {show}, {size}, INDEX {rank}, ptr %memref)"
        yield _define(f"void @{symbols.C_INTERFACE}{name}(ptr %memref)", call, "ret void")
    if ranked:
        yield _equal(suffix, element)
        yield from _unranked(f"printMemref{suffix}", "void", "a", f"@print_memref(ptr @unranked_kind, {show}, {size}, ")
        yield from _unranked(f"printMemrefShape{suffix}", "void", "a", "@print_shape(")
        yield from _unranked(f"verifyMemRef{suffix}", "i64", "ab", f"@verify({show}, ptr @equal{suffix}, {size}, ")


def _unranked(name: str, result: str, memrefs: str, callee: str) -> Iterator[str]:
    """Both forms: each memref as a rank and a pointer, and as a pointer to that pair."""
    pairs = ", ".join(f"INDEX %{each}.rank, ptr %{each}.ranked" for each in memrefs)
    call = _tail(result, f"{callee}{pairs})")
    yield _define(f"{result} @{name}({pairs})", call)
    loads = [
        f"%{each}.pair = load %unranked, ptr %{each}\n%{each}.rank = extractvalue %unranked %{each}.pair, 0\n"
        f"%{each}.ranked = extractvalue %unranked %{each}.pair, 1"
        for each in memrefs
    ]
    pointers = ", ".join(f"ptr %{each}" for each in memrefs)
    yield _define(f"{result} @{symbols.C_INTERFACE}{name}({pointers})", *loads, call)


def _tail(result: str, call: str) -> str:
    return (
        f"call void {call}\nret void" if result == "void" else f"%result = call {result} {call}\nret {result} %result"
    )


def _aliases(text: str) -> Iterator[str]:
    """A function for each other name of a built-in."""
    heads = {found[2]: found for found in re.finditer(r"^(?:define|declare) (\w+) @(\w+)\(([^)]*)\)", text, re.M)}
    for alias, name in symbols.ALIASES.items():
        if found := heads.get(name):
            types = [parameter.split()[0] for parameter in found[3].split(",") if parameter]
            listed = ", ".join(f"{type} %a{position}" for position, type in enumerate(types))
            yield "\n" + _define(f"{found[1]} @{alias}({listed})", _tail(found[1], f"@{name}({listed})"))
