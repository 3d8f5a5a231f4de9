"""The ops on tensors that lived in std, memref and linalg."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import linalg, tensor
from lowerdeck.dialects.linalg.scalars import BINARY, CAST, UNARY, Scalars, build_body
from lowerdeck.dialects.linalg.structured import MAPS, MEMOIZED_MAPS, PARALLEL, elements_of, parse_operands, rank_of
from lowerdeck.dialects.mixed import DYNAMIC, MixedList
from lowerdeck.dialects.regrouping import COLLAPSE_FORMAT
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.attributes import UNIT, ArrayAttr, IntegerAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import AnyMemRefType, MemRefType, TensorType
from lowerdeck.legacy.attribute_parser import integers
from lowerdeck.legacy.ops.views import infer_output_shape
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.rules import Mender, form, old_format, recast, repairs, require
from lowerdeck.syntax.formats import OpState
from lowerdeck.syntax.kinds import I64_ARRAY, Enum, EnumAttr

_FUNCTIONS = {"unary": Enum("linalg.unary_fn", UNARY), "binary": Enum("linalg.binary_fn", BINARY)}


def _tensor_in(parser: LegacyParser, buffer: Type) -> Type:
    require(parser, isinstance(buffer, AnyMemRefType))
    assert isinstance(buffer, AnyMemRefType)
    return TensorType(buffer.shape if isinstance(buffer, MemRefType) else None, buffer.element)


def _tensor_result(parser: LegacyParser, state: OpState) -> None:
    state.types["result"] = (_tensor_in(parser, state.types["buffer"][0]),)


def _tensor_operand(parser: LegacyParser, state: OpState) -> None:
    state.types["tensor"] = (_tensor_in(parser, state.types["buffer"][0]),)


def _stored_tensor(parser: LegacyParser, state: OpState) -> None:
    state.types["source"] = (_tensor_in(parser, state.types["dest"][0]),)


old_format(
    "bufferization.to_tensor",
    "to_tensor %m : memref<...>",
    "bufferization.to_tensor %m : memref<...> to tensor<...>",
    "$buffer (? restrict $restrict ?) (? writable $writable ?) attr-dict : type($buffer)",
    _tensor_result,
)
old_format(
    "bufferization.to_buffer",
    "to_memref %t : memref<...>",
    "bufferization.to_buffer %t : tensor<...> to memref<...>",
    "$tensor (? read_only $read_only ?) attr-dict : type($buffer)",
    _tensor_operand,
)
old_format(
    "bufferization.materialize_in_destination",
    "tensor_store %t, %m",
    "bufferization.materialize_in_destination %t in writable %m",
    "$source , $dest attr-dict : type($dest)",
    _stored_tensor,
    written_as="tensor_store memref.tensor_store",
)
old_format(
    "tensor.from_elements",
    "tensor_from_elements(%a, %b)",
    "tensor.from_elements %a, %b",
    "( $elements ) attr-dict : type($result)",
    written_as="tensor_from_elements",
)
old_format(
    "tensor.empty",
    "linalg.init_tensor [%n, 4]",
    "tensor.empty(%n)",
    (MixedList("dynamic_sizes", "static_sizes"), "attr-dict : type($result)"),
    written_as="linalg.init_tensor",
)
old_format(
    "tensor.expand_shape",
    "tensor.expand_shape with no output_shape",
    "tensor.expand_shape %t [...] output_shape [...]",
    COLLAPSE_FORMAT,
)
repairs("tensor.expand_shape", only_in_old_files=True)(infer_output_shape)


@repairs("bufferization.materialize_in_destination")
def _tensor_store(op: Operation, mender: Mender) -> None:
    if mender.written.name.endswith("tensor_store"):
        op.set_attr("writable", UNIT)


@repairs("tensor.empty")
def _init_tensor(op: Operation, mender: Mender) -> None:
    """The list of sizes repeated the type."""
    if mender.written.name != "linalg.init_tensor":
        return
    sizes = integers(op.attrs.get("static_sizes"))
    op.set_attr("static_sizes", None)
    op.signature.verify(op)
    shape = tensor.tensor_type(op.results[0]).shape
    if sizes is not None and tuple(None if size in (-1, DYNAMIC) else size for size in sizes) != shape:
        raise op.error(f"lists sizes that are not those of {op.results[0].type}")


@repairs("linalg.yield", only_in_old_files=True)
def _padding_yield(op: Operation, mender: Mender) -> None:
    if isinstance(op.parent_op, tensor.PadOp):
        mender.note("linalg.yield in a pad", "tensor.yield")
        recast(op, tensor.YieldOp, op.attrs)


_ON_TENSORS: dict[str, type[Operation]] = {
    "memref.dim": tensor.DimOp,
    "memref.rank": tensor.RankOp,
    "vector.broadcast": tensor.SplatOp,
}


@repairs(" ".join(_ON_TENSORS), only_in_old_files=True)
def _split_by_type(op: Operation, mender: Mender) -> None:
    """One op served tensors and memrefs, or tensors and vectors."""
    is_meant = op.name != "vector.broadcast" or mender.written.name == "splat"
    if is_meant and any(isinstance(type, TensorType) for type in op.operand_types + op.result_types):
        mender.note(f"{mender.written.name} on a tensor", _ON_TENSORS[op.name].name)
        recast(op, _ON_TENSORS[op.name], op.attrs)


@repairs("tensor.collapse_shape")
def _tensor_reshape(op: Operation, mender: Mender) -> None:
    """It went either way, and each group was an affine map at first."""
    if mender.written.name != "linalg.tensor_reshape":
        return
    if isinstance(groups := op.attrs.get("reassociation"), ArrayAttr):
        items = (
            ArrayAttr(tuple(map(IntegerAttr, group.projected_dims or ()))) if isinstance(group, AffineMap) else group
            for group in groups.items
        )
        op.set_attr("reassociation", ArrayAttr(tuple(items)))
    op.signature.verify(op)
    if rank_of(op.results[0]) > rank_of(op.operands[0]):
        recast(op, tensor.ExpandShapeOp, op.attrs)


@repairs("tensor.extract_slice tensor.insert_slice", only_in_old_files=True)
def _old_window(op: tensor.SliceOp, mender: Mender) -> None:
    """-1 marked a dynamic size in the generic form, and the trailing dimensions could be left out."""
    op.signature.verify(op)
    if mender.written.is_generic:
        op.set_attr("static_sizes", I64_ARRAY.wrap([DYNAMIC if size == -1 else size for size in op.static_sizes]))
    listed = len(op.static_sizes)
    rest = [build.size(mender, op.whole, dimension) for dimension in range(listed, rank_of(op.whole))]
    if not rest:
        return
    op.verify_lists(listed, listed)
    mender.note("a slice of the leading dimensions", "a slice with an item for each dimension")
    dynamic, strides = [size for size in rest if isinstance(size, Value)], op.strides
    op.set_operands([*op.operands[: len(op.operands) - len(strides)], *dynamic, *strides])
    op.segments = (*op.segments[:-2], op.segments[-2] + len(dynamic), len(strides))
    op.set_attr("static_offsets", I64_ARRAY.wrap(op.static_offsets + (0,) * len(rest)))
    op.set_attr("static_strides", I64_ARRAY.wrap(op.static_strides + (1,) * len(rest)))
    added = (DYNAMIC if isinstance(size, Value) else size for size in rest)
    op.set_attr("static_sizes", I64_ARRAY.wrap((*op.static_sizes, *added)))


@form("linalg.elemwise_unary linalg.elemwise_binary", "linalg.elemwise_* {fun = ...}", "linalg.generic")
def _elemwise(parser: LegacyParser, loc: Location) -> Operation:
    """Unlike linalg.elementwise, it converts its inputs to the output's type."""
    parser.commit()
    written, attrs = parser.op_name, parser.attr_dict()
    kind, is_unary = _FUNCTIONS[written.rpartition("_")[2]], written.endswith("unary")
    ins, outs = parse_operands(parser, loc)
    function, cast = (
        attrs.get("fun", kind.wrap("exp" if is_unary else "add")),
        attrs.get("cast", CAST.wrap("cast_signed")),
    )
    if (len(ins), len(outs)) != (1 if is_unary else 2, 1) or not (kind.accepts(function) and CAST.accepts(cast)):
        message = f"'{written}' takes {'one input' if is_unary else 'two inputs'}, one output and {kind.description}"
        raise parser.error(message, loc.token, code="invalid_op")
    assert isinstance(function, EnumAttr) and isinstance(cast, EnumAttr)
    name, how = kind.unwrap(function), CAST.unwrap(cast)
    body = Region(Block(elements_of(ins + outs)))
    op = linalg.GenericOp(loc, ins + outs, parser.optional_arrow_types(), attrs, [body], (), (len(ins), 1))

    def compute(scalars: Scalars, elements: Sequence[Value]) -> Value:
        *inputs, output = elements
        return scalars.apply(name, *(scalars.cast(x, output.type, how) for x in inputs))

    build_body(op, compute)
    return op


@repairs("linalg.generic")
def _elemwise_maps(op: Operation, mender: Mender) -> None:
    if mender.written.name.startswith("linalg.elemwise_") and op.operands:
        rank = rank_of(op.operands[-1])
        maps = [AffineMap.projection(rank, range(rank if rank_of(operand) else 0)) for operand in op.operands]
        op.attrs = {key: attr for key, attr in op.attrs.items() if key not in ("fun", "cast", MEMOIZED_MAPS)}
        op.set_attr("indexing_maps", MAPS.wrap(maps))
        op.set_attr("iterator_types", linalg.GenericOp.signature.attrs["iterator_types"].kind.wrap([PARALLEL] * rank))
