"""The gpu dialect."""

from __future__ import annotations

from lowerdeck.dialects import func, gpu
from lowerdeck.dialects.gpu.attributes import PROCESSORS, LoopMapping
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.attributes import UNIT, ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr, SymbolRefAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, replace_all_uses, types_of
from lowerdeck.ir.types import INDEX
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.rules import Mender, form, old_format, recast, repairs, require
from lowerdeck.syntax.parser import Argument
from lowerdeck.syntax.registry import OPS

_KERNEL_MODULE = "gpu.kernel_module"
_SIZES = (1,) * 6
_NO_CLUSTERS = (0, 0, 0)
_IDS_AND_SIZES = 12

old_format(
    "gpu.shuffle",
    "gpu.shuffle %v, %offset, %width xor",
    "gpu.shuffle xor %v, %offset, %width",
    "$value , $offset , $width $mode attr-dict : type($value)",
)
old_format(
    "gpu.printf",
    'gpu.printf "..." %v',
    'gpu.printf "...", %v',
    "$text attr-dict $arguments : type($arguments)",
    lambda parser, state: require(parser, state.operands["arguments"] and state.types["arguments"]),
)


@form("gpu.all_reduce gpu.subgroup_reduce", "max or min in a gpu reduction", "maxui, maxnumf, minui or minnumf")
def _untyped_reduction(parser: LegacyParser, loc: Location) -> Operation:
    kind = parser.token
    require(parser, kind in ("max", "min", "maxf", "minf"))
    parser.commit()
    parser.tokens[parser.pos] = "add"
    op = OPS[parser.tokens[loc.token]].parse(parser, loc)
    op.set_attr("op", StringAttr(kind))
    return op


@repairs("gpu.all_reduce", only_in_old_files=True)
def _always_uniform(op: Operation, mender: Mender) -> None:
    """The old op required all threads of a block to take part. Today the `uniform` flag says that."""
    if mender.parser.is_before_2022:
        op.set_attr("uniform", UNIT)


@form("gpu.launch", "gpu.launch ... args(%a = %x)", "gpu.launch, whose region uses %x itself")
def _launch_with_arguments(parser: LegacyParser, loc: Location) -> Operation:
    ids, extents, sizes = [], [], []
    for keyword in ("blocks", "threads"):
        parser.expect(keyword)
        ids += parser.delimited("(", parser.argument_name)
        parser.expect("in")
        names, values = parser.assignments()
        extents += names
        sizes += values
        require(parser, len(ids) == len(sizes) == (3 if keyword == "blocks" else 6))
    parser.expect("args")
    parser.commit()
    names, values = parser.assignments()
    parser.expect(":", "and the types")
    operands = [*parser.resolve_all(sizes, INDEX, loc), *parser.resolve_all(values, parser.types(), loc)]
    arguments = [Argument(name, INDEX) for name in ids + extents] + list(map(Argument, names, types_of(operands[6:])))
    body = parser.region(arguments)
    return gpu.LaunchOp(loc, operands, (), parser.attr_dict(), [body])


@repairs("gpu.launch")
def _launch_operands(op: Operation, mender: Mender) -> None:
    if len(op.regions) != 1 or op.regions[0].is_empty:
        return
    entry = op.regions[0].entry
    if not op.segments and types_of(op.operands[6:]) == entry.arg_types[_IDS_AND_SIZES:]:
        if mender.written.is_generic:
            mender.note('"gpu.launch"(...)', "gpu.launch blocks(...) threads(...)")
        replace_all_uses(entry.args[_IDS_AND_SIZES:], op.operands[6:])
        del entry.args[_IDS_AND_SIZES:]
        op.set_operands(op.operands[:6])
        op.segments = (0, *_SIZES, *_NO_CLUSTERS, 0)
    elif len(op.segments) == 8:
        mender.note('"gpu.launch"(...)', "gpu.launch blocks(...) threads(...)")
        op.segments = (*op.segments[:7], *_NO_CLUSTERS, op.segments[7])


@repairs("gpu.return func.return", only_in_old_files=True)
def _return_from_launch(op: Operation, mender: Mender) -> None:
    if isinstance(op.parent_op, gpu.LaunchOp) and not op.operands:
        mender.note("a return in gpu.launch", "gpu.terminator")
        recast(op, gpu.TerminatorOp, op.attrs)


@repairs("gpu.launch_func")
def _generic_launch(op: Operation, mender: Mender) -> None:
    segments = op.segments or (0, *_SIZES, len(op.operands) - 6)
    if len(segments) not in (8, 9) or len(op.operands) < 6:
        return
    mender.note('"gpu.launch_func"(...)', "gpu.launch_func @m::@k blocks in (...) threads in (...) args(...)")
    op.segments = (*segments[:7], *_NO_CLUSTERS, segments[7] if len(segments) == 9 else 0, segments[-1], 0)
    module, kernel = op.attrs.get("kernel_module"), op.attrs.get("kernel")
    if isinstance(module, SymbolRefAttr) and isinstance(kernel, StringAttr | SymbolRefAttr):
        name = kernel.value if isinstance(kernel, StringAttr) else kernel.root
        op.set_attr("kernel", SymbolRefAttr(module.root, (name,)))
        op.set_attr("kernel_module", None)


@repairs("builtin.module", only_in_old_files=True)
def _kernel_module(op: Operation, mender: Mender) -> None:
    if _KERNEL_MODULE in op.attrs:
        mender.note(f"module attributes {{{_KERNEL_MODULE}}}", "gpu.module")
        recast(op, gpu.ModuleOp, {key: attr for key, attr in op.attrs.items() if key != _KERNEL_MODULE})


@repairs("func.func", only_in_old_files=True)
def _kernel_function(op: Operation, mender: Mender) -> None:
    has_body = [region.is_empty for region in op.regions] == [False]
    if gpu.KERNEL in op.attrs and isinstance(op.parent_op, gpu.ModuleOp) and has_body:
        mender.note(f"func @k() attributes {{{gpu.KERNEL}}}", "gpu.func @k() kernel")
        for block in recast(op, gpu.FuncOp, op.attrs).body.blocks:
            if isinstance(block.last, func.ReturnOp):
                recast(block.last, gpu.ReturnOp, block.last.attrs)


def _loop_mapping(attr: Attribute) -> Attribute:
    fields = attr.mapping if isinstance(attr, DictionaryAttr) else {}
    processor, map, bound = (fields.get(key) for key in ("processor", "map", "bound"))
    if not (isinstance(processor, IntegerAttr) and isinstance(map, AffineMap) and isinstance(bound, AffineMap)):
        return attr
    is_simple = all((each.dims, each.symbols, len(each.results)) == (1, 0, 1) for each in (map, bound))
    is_known = 0 <= processor.value < len(PROCESSORS)
    return LoopMapping(PROCESSORS[processor.value], map, bound) if is_simple and is_known else attr


@repairs("scf.parallel", only_in_old_files=True)
def _mapping(op: Operation, mender: Mender) -> None:
    written = op.attrs.get("mapping")
    if isinstance(written, ArrayAttr) and (today := ArrayAttr(tuple(map(_loop_mapping, written.items)))) is not written:
        mender.note("{processor = 0, ...}", "#gpu.loop_dim_map<processor = block_x, ...>")
        op.set_attr("mapping", today)
