"""The two dialects that vectors move to."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith, gpu, memref, nvgpu, nvvm, vector
from lowerdeck.dialects.arith.base import Elementwise
from lowerdeck.dialects.gpu.matrices import SI8
from lowerdeck.dialects.nvvm.fragments import FAMILIES, LANES_IN_ROW, TILE_ROWS, Fragment, Shape
from lowerdeck.dialects.vector.transfers import Transfer
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F16, F32, I8, I32, INDEX, FloatType, IntegerType, MemRefType, VectorType, scalar_of
from lowerdeck.passes.gpu.from_vectors.planning import Form, Target, Unfit
from lowerdeck.passes.gpu.wmma import find_fragment

_ROW_BITS = 128  # Rows start this far apart, or a multiple of it.
_KINDS: dict[type[Operation], str] = {
    arith.AddFOp: "addf",
    arith.SubFOp: "subf",
    arith.MulFOp: "mulf",
    arith.DivFOp: "divf",
    arith.MaximumFOp: "maxf",
    arith.MinimumFOp: "minf",
    arith.NegFOp: "negatef",
    arith.ExtFOp: "extf",
    arith.AddIOp: "addi",
    arith.SubIOp: "subi",
    arith.MulIOp: "muli",
    arith.DivSIOp: "divs",
    arith.DivUIOp: "divu",
}


def _check_fragments(op: Operation, forms: Sequence[Form], fragments: Sequence[Fragment | None]) -> None:
    a, b, c = fragments
    if not (a and b and c and a.first_chip and a.type == b.type and c.type in FAMILIES[a.type].accumulators):
        types = "{} by {} into {}".format(*(form.element for form in forms))
        raise Unfit(op, f"is {forms[0].shape} of {types}, which these tensor core ops do not multiply")


def _lead(op: Transfer, outer: int | None, inner: int | None) -> int | None:
    """The stride along `outer`, if the elements along `inner` are adjacent and the rows are aligned alike."""
    type, element = op.base_type, op.vector_type.element
    assert isinstance(type, MemRefType) and isinstance(element, IntegerType | FloatType)
    if type.strided is None or inner != type.rank - 1 or type.strided.strides[-1] != 1 or type.space is gpu.PRIVATE:
        return None
    stride = 0 if outer is None else type.strided.strides[outer]
    return stride if stride is not None and 0 <= stride < 1 << 31 and stride * element.width % _ROW_BITS == 0 else None


class Subgroups(Target):
    """gpu.subgroup_mma, whose matrices are opaque."""

    def type_of(self, form: Form) -> gpu.MMAMatrixType:
        return gpu.MMAMatrixType(Fragment(form.shape, form.role, "").sizes, form.element, f"{form.role.upper()}Op")

    def check_product(self, op: Operation, a: Form, b: Form, c: Form) -> None:
        _check_fragments(op, (a, b, c), [find_fragment(self.type_of(form)) for form in (a, b, c)])

    def _access(self, op: Transfer, form: Form) -> dict[str, object]:
        rows, columns = form.dims(op)
        for transpose, lead in ((False, _lead(op, rows, columns)), (True, _lead(op, columns, rows))):
            if lead is not None:
                return {"lead_dimension": lead, "transpose": transpose}
        raise Unfit(op, "needs rows of adjacent elements that are a fixed multiple of 16 bytes apart")

    def check_transfer(self, op: Transfer, form: Form) -> None:
        self._access(op, form)

    def check_elementwise(self, op: Operation) -> None:
        types = [scalar_of(type) for type in (*op.operand_types, *op.result_types)]
        if type(op) not in _KINDS or (isinstance(op, arith.ExtFOp) and types != [F16, F32]):
            raise Unfit(op, "has no form on a !gpu.mma_matrix")

    def splat(self, builder: Builder, scalar: Value, form: Form) -> Value:
        return builder.value(gpu.SubgroupMmaConstantMatrixOp, (scalar,), self.type_of(form))

    def load(self, builder: Builder, op: vector.TransferReadOp, form: Form) -> Value:
        fields = {"memref": op.base, "indices": op.indices, "matrix": self.type_of(form), **self._access(op, form)}
        return builder.build(gpu.SubgroupMmaLoadMatrixOp, **fields).matrix

    def store(self, builder: Builder, op: vector.TransferWriteOp, matrix: Value, form: Form) -> None:
        fields = {"memref": op.base, "indices": op.indices, "matrix": matrix, **self._access(op, form)}
        builder.build(gpu.SubgroupMmaStoreMatrixOp, **fields)

    def multiply(self, builder: Builder, a: Value, b: Value, c: Value, shape: Shape) -> Value:
        a_transpose, b_transpose = (isinstance(x.op, gpu.SubgroupMmaLoadMatrixOp) and x.op.transpose for x in (a, b))
        fields = {"a_transpose": a_transpose, "b_transpose": b_transpose, "result": c.type}
        return builder.build(gpu.SubgroupMmaComputeOp, a=a, b=b, c=c, **fields).result

    def elementwise(self, builder: Builder, op: Operation, operands: Sequence[Value], form: Form) -> Value:
        fields = {"arguments": operands, "kind": _KINDS[type(op)], "result": self.type_of(form)}
        return builder.build(gpu.SubgroupMmaElementwiseOp, **fields).result


def _fragment(form: Form) -> Fragment:
    """Unsigned bytes get a name that no product has, since nvgpu.mma.sync is signed."""
    return nvgpu.fragment_of(form.shape, form.role, I8 if form.element is SI8 else form.element)


def _index(builder: Builder, operation: type[Operation], lhs: Value, rhs: int) -> Value:
    return builder.like(operation, lhs, arith.constant(builder, rhs, INDEX))


def _fragment_dims(op: Transfer, form: Form) -> list[int | None]:
    """As `Form.dims`, with B transposed as it is in a fragment."""
    return form.dims(op)[:: -1 if form.role == "b" else 1]


def _moved(
    builder: Builder, indices: Sequence[Value], dims: Sequence[int | None], steps: Sequence[Value]
) -> list[Value]:
    offsets = dict(zip(dims, steps, strict=True))
    return [builder.like(arith.AddIOp, at, offsets[dim]) if dim in offsets else at for dim, at in enumerate(indices)]


def _synchronise(builder: Builder) -> None:
    builder.build(nvvm.SyncWarpOp, mask=arith.constant(builder, -1, I32))


class Fragments(Target):
    """nvgpu, in which each lane has a vector of its own elements."""

    def type_of(self, form: Form) -> VectorType:
        fragment = _fragment(form)
        element = I8 if form.element is SI8 else form.element
        return VectorType((fragment.share // fragment.run, fragment.run), element)

    def check_product(self, op: Operation, a: Form, b: Form, c: Form) -> None:
        _check_fragments(op, (a, b, c), [_fragment(form) for form in (a, b, c)])

    def check_transfer(self, op: Transfer, form: Form) -> None:
        """Each lane can access its own elements, in any layout."""

    def check_elementwise(self, op: Operation) -> None:
        if (
            not isinstance(op, Elementwise)
            or not all(isinstance(type, VectorType) for type in op.operand_types)
            or len(op.results) != 1
        ):
            raise Unfit(op, "is not an elementwise op on vectors")

    def splat(self, builder: Builder, scalar: Value, form: Form) -> Value:
        return builder.value(vector.BroadcastOp, (scalar,), self.type_of(form))

    def _subscripts(
        self, builder: Builder, op: vector.TransferReadOp | vector.TransferWriteOp, form: Form
    ) -> list[list[Value]]:
        """Of each of the lane's elements."""
        fragment, dims, lane = _fragment(form), _fragment_dims(op, form), builder.value(gpu.LaneIdOp, (), INDEX)
        across = _index(builder, arith.MulIOp, _index(builder, arith.RemUIOp, lane, LANES_IN_ROW), fragment.run)
        first = _moved(builder, op.indices, dims, [_index(builder, arith.DivUIOp, lane, LANES_IN_ROW), across])
        places = ([arith.constant(builder, step, INDEX) for step in place] for place in fragment.places)
        return [_moved(builder, first, dims, steps) for steps in places]

    def load(self, builder: Builder, op: vector.TransferReadOp, form: Form) -> Value:
        (outer, depth), type = _fragment_dims(op, form), op.base.type_as(MemRefType)
        bits = 0 if form.role == "c" or not nvgpu.is_shared(type) else _fragment(form).element.width
        if bits in (8, 16) and _lead(op, outer, depth) is not None:
            return self._load_tiles(builder, op, form, transpose=False)
        if bits == 16 and _lead(op, depth, outer) is not None:
            return self._load_tiles(builder, op, form, transpose=True)
        loads = (builder.build(memref.LoadOp, memref=op.base, indices=at) for at in self._subscripts(builder, op, form))
        return builder.value(vector.FromElementsOp, [load.result for load in loads], self.type_of(form))

    def _load_tiles(self, builder: Builder, op: vector.TransferReadOp, form: Form, *, transpose: bool) -> Value:
        fragment, type, lane = _fragment(form), self.type_of(form), builder.value(gpu.LaneIdOp, (), INDEX)
        tiles, tiles_down = type.shape[0], fragment.sizes[form.role == "b"] // TILE_ROWS
        tile = _index(builder, arith.RemUIOp, _index(builder, arith.DivUIOp, lane, TILE_ROWS), tiles)
        steps = [
            _index(builder, arith.MulIOp, _index(builder, arith.RemUIOp, tile, tiles_down), TILE_ROWS),
            _index(
                builder, arith.MulIOp, _index(builder, arith.DivUIOp, tile, tiles_down), LANES_IN_ROW * fragment.run
            ),
        ]
        steps[transpose] = builder.like(arith.AddIOp, steps[transpose], _index(builder, arith.RemUIOp, lane, TILE_ROWS))
        indices = _moved(builder, op.indices, _fragment_dims(op, form), steps)
        fields = {"memref": op.base, "indices": indices, "transpose": transpose, "tiles": tiles, "result": type}
        return builder.build(nvgpu.LdMatrixOp, **fields).result

    def store(self, builder: Builder, op: vector.TransferWriteOp, matrix: Value, form: Form) -> None:
        type = self.type_of(form)
        elements = builder.insert(vector.ToElementsOp(builder.loc, (matrix,), (type.element,) * type.size)).results
        _synchronise(builder)  # Other lanes may read these elements, before or afterwards.
        for element, indices in zip(elements, self._subscripts(builder, op, form), strict=True):
            builder.build(memref.StoreOp, value=element, memref=op.base, indices=indices)
        _synchronise(builder)

    def multiply(self, builder: Builder, a: Value, b: Value, c: Value, shape: Shape) -> Value:
        return builder.build(nvgpu.MmaSyncOp, a=a, b=b, c=c, shape=tuple(shape), result=c.type).result

    def elementwise(self, builder: Builder, op: Operation, operands: Sequence[Value], form: Form) -> Value:
        return builder.value(type(op), operands, self.type_of(form), op.attrs)
