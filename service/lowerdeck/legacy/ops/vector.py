"""The vector dialect."""

from __future__ import annotations

import math

from lowerdeck.dialects import arith, vector
from lowerdeck.dialects.mixed import DYNAMIC, MixedList
from lowerdeck.dialects.vector.base import KIND, shaped
from lowerdeck.dialects.vector.elements import MAX_ELEMENTS
from lowerdeck.ir.affine import AffineDim, AffineMap
from lowerdeck.ir.attributes import FALSE, TRUE, ArrayAttr, IntegerAttr, StringAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import INDEX, FloatType, IntegerType, MemRefType, ScalarType, TensorType, VectorType, scalar_of
from lowerdeck.legacy.attribute_parser import integers
from lowerdeck.legacy.findings import conflict
from lowerdeck.legacy.parser import LegacyParser
from lowerdeck.legacy.rules import Mender, Reader, finish_form, form, old_format, repairs, require, required
from lowerdeck.syntax.formats import OpState
from lowerdeck.syntax.kinds import I64_ARRAY
from lowerdeck.syntax.registry import OPS

_BY_ELEMENT = ("vector.extractelement", "vector.insertelement")


def _scalar_source(parser: LegacyParser, state: OpState) -> None:
    state.types["source"] = (scalar_of(state.types["result"][0]),)


for _name in ("splat", "vector.splat"):
    _spec = "$source attr-dict : type($result)"
    old_format("vector.broadcast", _name, "vector.broadcast", _spec, _scalar_source, written_as=_name)


def _extracted(parser: LegacyParser, state: OpState) -> None:
    source = required(parser, state.types["source"][0], VectorType)
    state.types["result"] = (
        shaped(source.shape[len(integers(state.attrs["static_position"]) or ()) :], source.element),
    )


for _name in ("vector.extract", "vector.extractelement"):
    old_format(
        "vector.extract",
        f"{_name} %v[0] : vector<4xT>",
        "vector.extract %v[0] : T from vector<4xT>",
        ("$source", MixedList("dynamic_position", "static_position"), "attr-dict : type($source)"),
        _extracted,
        written_as=_name,
    )


@form("vector.extractelement", "vector.extractelement", "vector.extract")
@form("vector.insertelement", "vector.insertelement", "vector.insert")
def _by_element(parser: LegacyParser, loc: Location) -> Operation:
    definition = OPS[parser.tokens[loc.token]]
    refs = parser.operands()
    positions = parser.delimited("[", lambda: (parser.operand(), parser.colon_type()))
    attrs, whole = parser.attr_dict(), required(parser, parser.colon_type(), VectorType)
    finish_form(parser)
    types: list[Type] = [whole] if definition is vector.ExtractOp else [whole.element, whole]
    operands = [*parser.resolve_all(refs, types, loc), *(parser.resolve(*position) for position in positions)]
    return definition(loc, operands, [whole.element if definition is vector.ExtractOp else whole], attrs)


@repairs("vector.extract vector.insert")
def _position_of_any_integer(op: Operation, mender: Mender) -> None:
    """LLVM took the position as unsigned."""
    if mender.written.name not in _BY_ELEMENT or "static_position" in op.attrs:
        return
    fixed = len(op.signature.operands) - 1
    positions = [
        mender.value(arith.IndexCastUIOp, (position,), INDEX) if isinstance(position.type, IntegerType) else position
        for position in op.operands[fixed:]
    ]
    op.set_operands([*op.operands[:fixed], *positions])
    op.set_attr("static_position", I64_ARRAY.wrap([DYNAMIC] * len(positions)))


old_format(
    "vector.reduction",
    'vector.reduction "add"',
    "vector.reduction <add>",
    (
        Reader(lambda parser, state: state.attrs.update(kind=StringAttr(parser.string()))),
        ", $source (? , $acc ?) attr-dict : type($source) into type($result)",
    ),
)
old_format(
    "vector.multi_reduction",
    "vector.multi_reduction with no accumulator",
    "vector.multi_reduction <add>, %v, %acc",
    "$kind , $source attr-dict $reduction_dims : type($source) to type($result)",
)


def _neutral(kind: str, element: ScalarType) -> int | float | None:
    if isinstance(element, FloatType):
        numbers = {"add": -0.0, "mul": 1.0, "minimumf": math.inf, "maximumf": -math.inf}
        return {**numbers, "minnumf": math.nan, "maxnumf": math.nan}.get(kind)
    lowest = 1 << max(element.width - 1, 0)
    return {"mul": 1, "and": -1, "minui": -1, "minsi": lowest - 1, "maxsi": -lowest}.get(kind, 0)


@repairs("vector.multi_reduction", only_in_old_files=True)
def _neutral_accumulator(op: vector.MultiReductionOp, mender: Mender) -> None:
    if len(op.operands) != 1 or len(op.results) != 1 or not KIND.accepts(op.attrs.get("kind", FALSE)):
        return
    type = op.results[0].type
    element = scalar_of(type)
    if isinstance(type, TensorType) or not isinstance(element, ScalarType):
        return
    if (neutral := _neutral(op.kind, element)) is not None:
        op.set_operands([*op.operands, arith.constant(mender, neutral, type)])


@repairs("vector.transfer_read vector.transfer_write", only_in_old_files=True)
def _transfer(op: Operation, mender: Mender) -> None:
    is_read, map = isinstance(op, vector.TransferReadOp), op.attrs.get("permutation_map")
    if not isinstance(map, AffineMap):
        return
    if not op.segments:
        op.segments = (1, len(op.operands) - 2, 1, 0) if is_read else (1, 1, len(op.operands) - 2, 0)
    if isinstance(masked := op.attrs.get("masked"), ArrayAttr):
        mender.note("masked = [false]", "in_bounds = [true]")
        op.set_attr("in_bounds", ArrayAttr(tuple(TRUE if item is FALSE else FALSE for item in masked.items)))
        op.set_attr("masked", None)
    elif "in_bounds" not in op.attrs:
        op.set_attr("in_bounds", ArrayAttr((FALSE,) * len(map.results)))
    dims = [expr.position for expr in map.results if isinstance(expr, AffineDim)]
    if mender.parser.is_before_2022 and op.segments[-1] and dims != sorted(dims):
        message = "has a mask and transposes: its mask was laid out as the vector, and today is laid out as the memref"
        raise conflict(op, message, "transfer with no permutation, and use vector.transpose")


def _no_indices(parser: LegacyParser, state: OpState) -> None:
    require(parser, isinstance(state.types["base"][0], MemRefType))


_LOADED = "$mask , $pass_thru attr-dict : type($base) , {}type($mask) , type($pass_thru) into type($result)"
_STORED = "$mask , $value attr-dict : type($mask) , type($value) into type($base)"
for _name, _spec in {
    **dict.fromkeys(("vector.maskedload", "vector.expandload"), "$base , " + _LOADED.format("")),
    "vector.maskedstore": f"$base , {_STORED}",
    "vector.compressstore": "$base , $mask , $value attr-dict : type($base) , type($mask) , type($value)",
    "vector.gather": "$base [ $offsets ] , " + _LOADED.format("type($offsets) , "),
    "vector.scatter": "$base [ $offsets ] , $mask , $value attr-dict"
    " : type($base) , type($offsets) , type($mask) , type($value)",
}.items():
    old_format(_name, f"{_name} with no indices", f"{_name} %m[%c0]", _spec, _no_indices)
old_format(
    "vector.gather",
    "vector.gather %m, %offsets",
    "vector.gather %m[%c0][%offsets]",
    "$base , $offsets , $mask (? , $pass_thru ?) attr-dict : functional-type(operands,results)",
)
old_format(
    "vector.scatter",
    "vector.scatter %m, %offsets",
    "vector.scatter %m[%c0][%offsets]",
    "$base , $offsets , $mask , $value attr-dict : type($offsets) , type($mask) , type($value) into type($base)",
)


@repairs(
    "vector.maskedload vector.maskedstore vector.expandload vector.compressstore vector.gather vector.scatter",
    only_in_old_files=True,
)
def _from_the_start(op: Operation, mender: Mender) -> None:
    if isinstance(op, vector.GatherOp) and len(op.operands) == 3 and len(op.results) == 1:
        type = op.results[0].type
        if isinstance(type, VectorType) and isinstance(type.element, ScalarType):
            op.set_operands([*op.operands, arith.constant(mender, 0, type)])  # the other lanes were undefined
    if len(op.operands) == len(op.signature.operands) - 1 and isinstance(base := op.operands[0].type, MemRefType):
        zeros = [arith.constant(mender, 0, INDEX) for _ in base.shape]
        op.set_operands([op.operands[0], *zeros, *op.operands[1:]])


@form("vector.flat_transpose", "vector.flat_transpose", "vector.shuffle")
@form("vector.matrix_multiply", "vector.matrix_multiply", "vector.contract")
def _flat_matrices(parser: LegacyParser, loc: Location) -> Operation:
    parser.commit()
    refs, attrs = parser.operands(), parser.attr_dict()
    parser.expect(":", "and the types")
    inputs = parser.result_types()
    parser.expect("->")
    return OPS[parser.tokens[loc.token]](loc, parser.resolve_all(refs, inputs, loc), [parser.type()], attrs)


def _matrix_shapes(op: Operation, *keys: tuple[str, str]) -> list[VectorType]:
    """The 2-D types of the operands and the result, which are flat matrices in column-major order."""
    values, types = (*op.operands, *op.results), []
    for value, (rows, columns) in zip(values, keys, strict=False):
        sizes = tuple(size.value for key in (columns, rows) if isinstance(size := op.attrs.get(key), IntegerAttr))
        element = scalar_of(op.operands[0].type) if op.operands else None
        if isinstance(element, ScalarType) and len(sizes) == 2 and min(sizes) > 0 and math.prod(sizes) <= MAX_ELEMENTS:
            types += [VectorType(sizes, element)] * (value.type is VectorType((math.prod(sizes),), element))
    if not len(values) == len(types) == len(keys) or len(op.results) != 1:
        sizes_named = ", ".join(dict.fromkeys(key for pair in keys for key in pair))
        raise CompileError("invalid_op", f"this op needs flat vectors of the sizes that {sizes_named} give", op.loc)
    return types


@repairs("vector.shuffle")
def _flat_transpose(op: Operation, mender: Mender) -> None:
    if mender.written.name == "vector.flat_transpose":
        columns, rows = _matrix_shapes(op, ("rows", "columns"), ("columns", "rows"))[0].shape
        op.attrs = {"mask": I64_ARRAY.wrap([column * rows + row for row in range(rows) for column in range(columns)])}
        op.set_operands(op.operands * 2)


@repairs("vector.contract")
def _matrix_multiply(op: Operation, mender: Mender) -> None:
    if mender.written.name != "vector.matrix_multiply":
        return
    *types, product = _matrix_shapes(
        op, ("lhs_rows", "lhs_columns"), ("lhs_columns", "rhs_columns"), ("lhs_rows", "rhs_columns")
    )
    lhs, rhs = (mender.value(vector.ShapeCastOp, (flat,), type) for flat, type in zip(op.operands, types, strict=True))
    column, row, inner = map(AffineDim, range(3))
    contraction = mender.build(
        vector.ContractOp,
        lhs=rhs,
        rhs=lhs,
        acc=arith.constant(mender, -0.0 if isinstance(product.element, FloatType) else 0, product),
        result=product,
        indexing_maps=[AffineMap(3, 0, dims) for dims in ((column, inner), (inner, row), (column, row))],
        iterator_types=("parallel", "parallel", "reduction"),
    )
    mender.replace(op, [mender.value(vector.ShapeCastOp, contraction.results, op.results[0].type)])
