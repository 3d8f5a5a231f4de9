"""The C header of an object file. It is valid C99 and C++, and several can be included together."""

from __future__ import annotations

import hashlib
import re
import textwrap
from collections.abc import Iterator, Sequence

from lowerdeck.codegen.exports.names import as_identifier
from lowerdeck.codegen.exports.signatures import Export, Passing, Slot
from lowerdeck.codegen.targets import Machine
from lowerdeck.ir.types import FloatType, MemRefType

_RULES = """
An array is passed as a pointer to its descriptor. Element (i, j) is
aligned[offset + i * strides[0] + j * strides[1]]. The function TYPE_of(data, sizes...) describes a
row-major array.

Arguments stay the caller's. Sizes must be those of the type, and nothing checks them.

A lone scalar result is returned. Other results are written through the leading pointers.
"""
# What could end a comment, start one, splice lines or form a trigraph, and all but printable ASCII.
_UNSAFE = re.compile(r"[^ -~]|\\|(?<=\*)/|(?<=/)\*|(?<=\?)\?(?=[=/'()!<>-])")
_LONGEST_TEXT = 200
_WIDTH = 100


def write_header(exports: Sequence[Export], filename: str, machine: Machine, imports: Sequence[str]) -> str:
    """`imports` are the symbols that the C program must define."""
    definitions: dict[str, str] = {}
    for export in exports:
        for slot in (*export.results, *export.parameters):
            definitions.update(_definitions(slot, export.index_width))
    parts = [f"#ifndef {name.upper()}\n#define {name.upper()}\n{text}\n#endif" for name, text in definitions.items()]
    parts += [f"{_comment(list(_describe(export)))}\n{_prototype(export)}" for export in exports]
    body = "\n\n".join(parts)
    guard = f"LOWERDECK_{hashlib.sha256(body.encode()).hexdigest()[:16].upper()}_H"
    about = [f"The functions of {_shown(filename)}, compiled by Lowerdeck for {machine.triple} ({machine.cpu})."]
    about += ["Link the object with libc and libm.", *(f"The program must define {_shown(name)}." for name in imports)]
    return f"""{_comment(about + _RULES.splitlines())}
#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{body}

#ifdef __cplusplus
}}
#endif

#endif
"""


def _shown(text: str) -> str:
    """A user's text, for a comment."""
    cut = text[:_LONGEST_TEXT] + "..." * (len(text) > _LONGEST_TEXT)
    return _UNSAFE.sub(lambda found: "".join(f"\\{byte:02X}" for byte in found[0].encode(errors="replace")), cut)


def _comment(lines: Sequence[str]) -> str:
    return "\n".join([f"/* {lines[0]}", *(f" * {line}".rstrip() for line in lines[1:]), " */"])


def _descriptor(slot: Slot, index_width: int) -> str:
    suffix = "" if index_width == 64 else f"_index{index_width}"
    if slot.rank is None:
        return f"lowerdeck_unranked{suffix}"
    element = slot.element.c.removeprefix("lowerdeck_").removesuffix("_t") if slot.element else "void"
    return f"lowerdeck_{element.replace(' *', '_pointer')}_{slot.rank}d{suffix}"


def _definitions(slot: Slot, index_width: int) -> Iterator[tuple[str, str]]:
    """The types that it needs, by name."""
    element, index = slot.element.c if slot.element else "void", f"int{index_width}_t"
    if element.startswith("lowerdeck_complex"):
        name = element.removesuffix(" *")
        yield name, f"typedef struct {name} {{ {'float' if name.endswith('32') else 'double'} re, im; }} {name};"
    if slot.passing is not Passing.DESCRIPTOR:
        return
    name, rank = _descriptor(slot, index_width), slot.rank
    if rank is None:
        yield name, f"typedef struct {name} {{\n  {index} rank;\n  void *descriptor; /* of that rank */\n}} {name};"
        return
    extents = [f"  {index} sizes[{rank}];", f"  {index} strides[{rank}];"] if rank else []
    lines = [f"typedef struct {name} {{", f"  {element} *allocated;", f"  {element} *aligned;", f"  {index} offset;"]
    sizes = "".join(f", {index} size{axis}" for axis in range(rank))
    lines += [*extents, f"}} {name};", "", f"static inline {name} {name}_of({element} *data{sizes}) {{"]
    lines += [f"  {name} array;", "  array.allocated = array.aligned = data;", "  array.offset = 0;"]
    for axis in reversed(range(rank)):
        stride = "1" if axis == rank - 1 else f"array.strides[{axis + 1}] * size{axis + 1}"
        lines += [f"  array.sizes[{axis}] = size{axis};", f"  array.strides[{axis}] = {stride};"]
    yield name, "\n".join([*lines, "  return array;", "}"])


def _declare(type: str, name: str) -> str:
    return f"{type} {name}".replace("* ", "*")


def _pointee(slot: Slot, index_width: int) -> str:
    if slot.passing is Passing.DESCRIPTOR:
        return _descriptor(slot, index_width)
    return slot.element.c if slot.element else "void"


def _prototype(export: Export) -> str:
    width, returned = export.index_width, export.returned
    listed = [] if returned else [_declare(_pointee(slot, width), f"*{slot.name}") for slot in export.results]
    for slot in export.parameters:
        type = _pointee(slot, width)
        listed.append(_declare(type if slot.passing is Passing.VALUE else f"const {type} *", slot.name))
    head = _declare(_pointee(returned, width) if returned else "void", export.symbol)
    line = f"{head}({', '.join(listed) or 'void'});"
    return line if len(line) <= _WIDTH else f"{head}(\n    " + ",\n    ".join(listed) + ");"


def _describe(export: Export) -> Iterator[str]:
    name = export.name if as_identifier(export.name) == export.name else f'"{_shown(export.name)}"'
    yield f"@{name}, line {export.function.loc.position.line}"
    remarks = [(slot, _on_parameter(slot, at in export.written_tensors)) for at, slot in enumerate(export.parameters)]
    remarks += [(slot, _on_result(slot, export.owns_results)) for slot in export.results]
    for slot, sentences in remarks:
        text = ". ".join([f"{slot.name}: {_shown(slot.written.text)}", *_on_type(slot), *sentences])
        yield from textwrap.wrap(text, _WIDTH - 3, initial_indent="  ", subsequent_indent="      ")
    if sum(slot.passing is Passing.DESCRIPTOR for slot in export.results) > 1:
        yield "Results may share an allocation: free each distinct `allocated` pointer once."


def _on_type(slot: Slot) -> Iterator[str]:
    scalar = getattr(slot.written, "element", slot.written)
    if slot.element is None:
        yield "C has no such type, so it has LLVM's layout"
    elif isinstance(scalar, FloatType) and "int" in slot.element.c:
        yield f"Each {scalar.text} is given as its bits"


def _on_parameter(slot: Slot, is_written: bool) -> Iterator[str]:
    if isinstance(slot.lowered, MemRefType) and slot.rank:
        if slot.lowered.layout is None:
            yield "Row-major and contiguous, with offset 0"
        elif slot.is_tensor:
            yield f"Laid out as {_shown(slot.lowered.text)}"
    elif slot.rank == 0 and isinstance(slot.lowered, MemRefType) and slot.lowered.layout is None:
        yield "Its offset is 0"
    if slot.is_tensor:
        yield "It may be overwritten, so it must overlap no other argument" if is_written else "Only read"


def _on_result(slot: Slot, is_owned: bool) -> Iterator[str]:
    if slot.passing is not Passing.DESCRIPTOR:
        if slot.lowered.text.startswith("memref"):
            yield "A bare pointer, which may be past the start of its allocation and so cannot always be freed"
        return
    allocated = f"{slot.name}->allocated" if slot.rank is not None else "its descriptor's `allocated`"
    if is_owned:
        yield f"The caller frees {allocated} with free()"
    else:
        yield f"The caller frees {allocated} with free() only if the function allocated it"
        yield "It may instead be an argument or a global"
    if slot.rank is None:
        yield f"The caller always frees {slot.name}->descriptor"
