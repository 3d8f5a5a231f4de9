"""From a verified module in the llvm dialect to LLVM IR text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from lowerdeck.codegen.attributes import function_attributes, parameter_attributes
from lowerdeck.codegen.frames import create_frame_first
from lowerdeck.codegen.global_data import DEFAULT_ALIGNMENT, can_be_imported, contents_of
from lowerdeck.codegen.gpu_ops import define_binary, is_lowered
from lowerdeck.codegen.initializers import spell_initializer
from lowerdeck.codegen.instructions import INSTRUCTIONS
from lowerdeck.codegen.listing import GlobalData, Listing, spell_bytes
from lowerdeck.codegen.spelling import TooManyElements, Untranslatable, address_space, spell_symbol
from lowerdeck.codegen.targets import TargetLayout
from lowerdeck.codegen.writer import STRUCTOR, Writer
from lowerdeck.dialects import gpu, llvm, nvvm, rocdl
from lowerdeck.dialects.builtin import ModuleOp
from lowerdeck.dialects.llvm import linking
from lowerdeck.dialects.llvm.attributes import CONVENTIONS
from lowerdeck.dialects.llvm.coroutines import is_coroutine
from lowerdeck.dialects.llvm.symbols import GlobalValue, Structors
from lowerdeck.ir.attributes import ArrayAttr, StringAttr, SymbolRefAttr, quote, spell_name
from lowerdeck.ir.cfg import reverse_postorder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import LimitExceeded
from lowerdeck.ir.operation import Block, Operation

__all__ = ["Untranslatable", "is_translatable", "modules_in", "translate"]

_SILENT = (ModuleOp, linking.ModuleFlagsOp, linking.LinkerOptionsOp, linking.ComdatOp, linking.ComdatSelectorOp)
_KERNEL_CONVENTIONS = {nvvm.KERNEL: "ptx_kernelcc", rocdl.KERNEL: "amdgpu_kernelcc"}


def translate(module: Operation, layout: TargetLayout | None, max_constant_elements: int) -> Listing:
    """Raises Untranslatable if an op or a type is left to lower. Nested modules are linked into the one output."""
    w = Writer(module.loc, max_constant_elements)
    modules = list(modules_in(module))
    scopes = _link(modules, w)
    w.has_aliases = any(isinstance(op, llvm.AliasOp) for op in w.linked.values())
    written = module.attrs.get("llvm.data_layout")
    w.is_little_endian = layout is not None or not (isinstance(written, StringAttr) and "E" in written.value.split("-"))
    try:
        for current in modules:
            w.scope = scopes[current]
            for op in current.regions[0].entry.ops:
                w.loc = op.loc
                if type(op) not in DEFINITIONS:
                    raise Untranslatable
                if not isinstance(op, GlobalValue) or w.linked[w.scope[op.sym_name]] is op:
                    DEFINITIONS[type(op)](op, w)
    except TooManyElements:
        limit = f"{max_constant_elements:,} elements (LOWERDECK_CONSTANT_ELEMENTS)"
        message = f"the constants expand to more than the limit of {limit}"
        raise LimitExceeded(message, w.loc, hint="fill a large buffer in a loop; zeros are free") from None

    listing = Listing(externals=w.listing.externals)
    for line in _header(module, layout):
        listing.add(line, module.loc)
    for name, body in w.types.named.items():
        listing.add(f"{name} = type {body}")
    for name, entries in w.structors.items():
        listing.add(f"@{name} = appending global [{len(entries)} x {STRUCTOR}] [{', '.join(entries)}]")
    listing.extend(w.listing)
    for line in (*w.declarations.values(), *w.metadata.definitions):
        listing.add(line)
    return listing


def modules_in(module: Operation) -> Iterator[Operation]:
    """The module and those nested in it, outer ones first."""
    yield module
    for op in module.regions[0].entry.ops:
        if isinstance(op, ModuleOp):
            yield from modules_in(op)


def is_translatable(op: Operation) -> bool:
    if op.parent_op is None or op.parent_op.is_symbol_table:
        return type(op) in DEFINITIONS
    return is_lowered(op) if isinstance(op, gpu.LaunchFuncOp) else type(op) in INSTRUCTIONS


def _link(modules: list[Operation], w: Writer) -> dict[Operation, dict[str, str]]:
    """The first definition of a name keeps it, later ones are renamed, and declarations refer to the first."""
    scopes: dict[Operation, dict[str, str]] = {module: {} for module in modules}
    values = [(m, op) for m in modules for op in m.regions[0].entry.ops if isinstance(op, GlobalValue)]
    taken = {op.sym_name for _, op in values}
    for number, (module, op) in enumerate(sorted(values, key=lambda pair: pair[1].is_declaration)):
        name = op.sym_name
        if not name or "\0" in name:
            raise op.error("has a name that is empty or holds a NUL, which LLVM does not allow", hint="rename it")
        if name in w.linked and not op.is_declaration:
            while name in taken:
                name = f"{name}.{number}"
            taken.add(name)
        w.linked.setdefault(name, op)
        scopes[module][op.sym_name] = name
    return scopes


def _header(module: Operation, layout: TargetLayout | None) -> Iterator[str]:
    written = [module.attrs.get(key) for key in ("llvm.data_layout", "llvm.target_triple")]
    texts = [attr.value if isinstance(attr, StringAttr) else "" for attr in written]
    for key, text in zip(
        ("datalayout", "triple"), (layout.data_layout, layout.triple) if layout else texts, strict=True
    ):
        if text:
            yield f"target {key} = {quote(text)}"
    assembly = module.attrs.get("llvm.module_asm")
    for line in assembly.items if isinstance(assembly, ArrayAttr) else ():
        if isinstance(line, StringAttr):
            yield f"module asm {quote(line.value)}"


def _structors(op: Structors, w: Writer) -> None:
    for name, priority, data in zip(op.functions, op.priorities, op.data.items, strict=True):
        key = w.symbol(data.root) if isinstance(data, SymbolRefAttr) and data.root in w.scope else "null"
        w.add_structor(op.name.replace("mlir.", ""), priority, w.symbol(name), key)


def _linkage(op: GlobalValue) -> str:
    words = [op.linkage, "dso_local" * op.dso_local, op.visibility]
    return "".join(f"{word} " for word in words if word not in ("", "external", "default"))


def _comdat(op: GlobalValue, w: Writer, separator: str) -> str:
    if op.comdat is None or op.is_declaration:
        return ""
    selector = w.symbols.require(op, op.comdat, linking.ComdatSelectorOp)
    name = "$" + spell_name(selector.sym_name)
    w.declarations[name] = f"{name} = comdat {selector.comdat}"
    return f"{separator}comdat({name})"


def _alias(op: llvm.AliasOp, w: Writer) -> None:
    target = spell_initializer(op.initializer, w)
    if target.startswith("@"):  # LLVM wants no type ahead of an expression
        target = f"{w.types[llvm.PointerType(op.address_space)]} {target}"
    kind = f"{_linkage(op)}{'thread_local ' * op.thread_local}alias {w.types[op.alias_type]}"
    w.listing.add(f"{spell_symbol(w.scope[op.sym_name])} = {kind}, {target}", op.loc)


def _global(op: llvm.GlobalOp, w: Writer) -> None:
    name, kind = w.scope[op.sym_name], "constant" if op.constant else "global"
    words = (
        "external" * (op.is_declaration and op.linkage == "external"),
        _linkage(op).strip(),
        "thread_local" * op.thread_local,
        op.unnamed_addr.replace("none", ""),
        address_space(op.addr_space).strip(),
        "externally_initialized" * op.externally_initialized,
        kind,
    )
    head = f"{spell_symbol(name)} = {' '.join(filter(None, words))}"
    placement = f", section {quote(op.section)}" if op.section else ""
    placement += _comdat(op, w, ", ")
    contents = contents_of(op, w.constants.expand) if w.is_little_endian else None
    if contents is None:
        placement += f", align {op.alignment}" if op.alignment else ""
        w.listing.add(f"{head} {w.types[op.global_type]}{_initializer(op, w)}{placement}", op.loc)
        return
    assert isinstance(op.value, DenseElementsAttr)
    w.constants.count_use(op.value)
    type, alignment = f"[{len(contents)} x i8]", op.alignment or DEFAULT_ALIGNMENT
    if can_be_imported(op, name) and not w.has_aliases:  # an alias cannot name a declaration
        line = f"{spell_symbol(name)} = external {kind} {type}, align {alignment}"
        w.listing.data[line] = GlobalData(name, op.constant, alignment, contents, f"{head} {type}")
    else:
        line = f"{head} {type} {spell_bytes(contents)}{placement}, align {alignment}"
    w.listing.add(line, op.loc)


def _initializer(op: llvm.GlobalOp, w: Writer) -> str:
    if op.value is not None:
        return " " + w.constants.spell(op.value, op.global_type)
    if not op.initializer.is_empty:
        return " " + spell_initializer(op.initializer, w)
    return "" if op.is_declaration else " zeroinitializer" if op.linkage == "common" else " undef"


def _function(op: llvm.FuncOp, w: Writer) -> None:
    if is_coroutine(op) and not op.is_declaration:
        create_frame_first(op)
    w.start_function()
    type = op.function_type
    attributes = parameter_attributes(op.arg_attrs, len(type.inputs), w.types)
    parameters = [f"{w.types[input]} {attrs}" for input, attrs in zip(type.inputs, attributes, strict=True)]
    for position, argument in enumerate(() if op.is_declaration else op.body.entry.args):
        w.names[argument] = w.fresh()
        parameters[position] += w.names[argument]
    listed = ", ".join([parameter.rstrip() for parameter in parameters] + ["..."] * type.variadic)
    chosen = next((name for key, name in _KERNEL_CONVENTIONS.items() if key in op.attrs), op.convention)
    convention = "" if chosen == "ccc" else f"{CONVENTIONS[chosen]} "
    result = "".join(parameter_attributes(op.res_attrs, 0, w.types)) + w.types[type.result]
    head = f"{_linkage(op)}{convention}{result} {spell_symbol(w.scope[op.sym_name])}({listed})"
    head += f" {op.unnamed_addr}".replace(" none", "") + function_attributes(op)
    head += f" section {quote(op.section)}" if op.section else ""
    head += _comdat(op, w, " ")
    head += f" align {op.alignment}" if op.alignment else ""
    if op.is_declaration:
        w.listing.add(f"declare {head}", op.loc)
        return
    if w.listing.lines and w.listing.lines[-1]:
        w.listing.add("")
    w.listing.add(f"define {head} {{", op.loc)
    _body(reverse_postorder(op.body), w)
    w.listing.add("}")
    w.listing.add("")


def _body(blocks: list[Block], w: Writer) -> None:
    w.labels = {block: f"bb{number}" for number, block in enumerate(blocks)}
    lines, locations, names = w.listing.lines, w.listing.locations, w.names
    first_phis: dict[Block, int] = {}
    for block in blocks:
        w.label = w.labels[block]
        w.listing.add(f"{w.label}:")
        if block.args and block is not blocks[0]:
            first_phis[block], w.loc = len(lines), block.terminator.loc
            for argument in block.args:
                names[argument] = w.compute(f"phi {w.types[argument.type]} ")
        op = block.first
        while op is not None:
            instruction = INSTRUCTIONS.get(type(op))
            if instruction is None:
                raise Untranslatable
            w.loc = op.loc
            text = instruction(op, w)
            if text is not None:
                if op.results:
                    names[op.results[0]] = name = w.fresh()
                    text = f"{name} = {text}"
                lines.append("  " + text)
                locations.append(op.loc)
            op = op.next
    for block, first in first_phis.items():
        for position in range(len(block.args)):
            edges = [f"[ {names[values[position]]}, %{source} ]" for source, values in w.incoming[block]]
            lines[first + position] += ", ".join(edges)


# What may stand directly in a module.
DEFINITIONS: dict[type[Operation], Callable[[Any, Writer], None]] = {
    llvm.FuncOp: _function,
    llvm.GlobalOp: _global,
    llvm.GlobalCtorsOp: _structors,
    llvm.GlobalDtorsOp: _structors,
    gpu.BinaryOp: define_binary,
    llvm.AliasOp: _alias,
    **dict.fromkeys(_SILENT, lambda op, w: None),
}
