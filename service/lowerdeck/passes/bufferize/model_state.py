"""lower-ml-program: a global that holds a value becomes a buffer that holds its elements."""

from __future__ import annotations

from collections.abc import Collection

from lowerdeck.dialects import bufferization, func, memref, ml_program
from lowerdeck.dialects.tensor import building as build
from lowerdeck.ir.attributes import UNIT, ElementsAttr, ScalarAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import visibility
from lowerdeck.ir.types import MemRefType, ScalarType, TensorType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.syntax.registry import OPS

_OPS = frozenset(definition for name, definition in OPS.items() if name.startswith("ml_program."))


def _buffer_type(op: ml_program.GlobalOp, *, is_written: bool) -> MemRefType:
    type, value = op.type, op.value
    if isinstance(type, ScalarType):
        return MemRefType((), type)
    if isinstance(type, TensorType) and type.shape is not None and type.has_static_shape:
        return MemRefType(type.shape, type.element)
    if isinstance(type, TensorType) and isinstance(value, ElementsAttr) and not is_written:
        sizes = zip(type.shape or (), value.shape, strict=False)
        if (type.shape is None or type.rank == len(value.shape)) and all(due in (None, size) for due, size in sizes):
            return MemRefType(value.shape, type.element)
    hint = "use a number, or a tensor of static shape"
    raise op.error(f"has the type {type}, which fits no buffer of a fixed size", code="unsupported_type", hint=hint)


def _initial_value(op: ml_program.GlobalOp, type: MemRefType) -> Attribute | None:
    value = op.value
    if value is None or isinstance(value, ml_program.ExternAttr):
        return UNIT if value is None else None
    if isinstance(value, ScalarAttr) and value.type is op.type:
        return DenseElementsAttr.of(TensorType((), op.type), [value])
    if isinstance(value, ElementsAttr) and value.shape == type.shape and value.element is type.element:
        return value
    raise op.error(f"is a {op.type}, but its initial value is {value.text[-80:]}")


def _load(builder: Builder, buffer: Value, result: Value, *, may_change: bool) -> Value:
    type = buffer.type_as(MemRefType)
    if not isinstance(result.type, TensorType):
        return builder.build(memref.LoadOp, memref=buffer).result
    static = TensorType(type.shape, type.element)
    tensor = builder.build(bufferization.ToTensorOp, buffer=buffer, restrict=True, result=static).result
    if may_change:
        tensor = builder.build(bufferization.AllocTensorOp, copy=tensor, result=static).result
    return build.cast(builder, tensor, result.type)


def _store(builder: Builder, buffer: Value, value: Value) -> None:
    if isinstance(value.type, TensorType):
        builder.build(bufferization.MaterializeInDestinationOp, source=value, dest=buffer, writable=True)
    else:
        builder.build(memref.StoreOp, value=value, memref=buffer)


def _lower_globals(ops: list[Operation], context: Context) -> None:
    symbols = context.symbols
    targets = {op: op.target(symbols) for op in ops if isinstance(op, ml_program.GlobalAccess)}
    written = {target for op, target in targets.items() if isinstance(op, ml_program.GlobalStoreOp)}
    buffers: dict[Operation, memref.GlobalOp] = {}
    for op in ops:
        if isinstance(op, ml_program.GlobalOp):
            type = _buffer_type(op, is_written=op in written)
            buffers[op] = Builder.ahead_of(op).build(
                memref.GlobalOp,
                sym_name=op.sym_name,
                sym_visibility=visibility(op),
                type=type,
                initial_value=_initial_value(op, type),
                constant=not op.is_mutable,
            )
            symbols.around(op).add(buffers[op])
            op.erase()
    for access, target in targets.items():
        if access.symbol.nested:
            hint = "define the global in the module that uses it"
            raise access.error(f"cannot reach {access.symbol} in another module", code="unsupported", hint=hint)
        builder, lowered = Builder.ahead_of(access), buffers[target]
        buffer = builder.build(memref.GetGlobalOp, global_name=lowered.sym_name, result=lowered.type).result
        if isinstance(access, ml_program.GlobalStoreOp):
            _store(builder, buffer, access.value)
            access.erase()
            continue
        may_change = target in written or (target.is_mutable and visibility(target) != "private")
        if may_change and isinstance(target.type, TensorType):
            context.remark("copied", f"{access.symbol} is copied, because a store may change it later", access.loc)
        access.replace([_load(builder, buffer, access.results[0], may_change=may_change)])


def lower_ml_program(root: Operation, context: Context) -> None:
    ops = [op for op in root.walk() if type(op) in _OPS]
    _lower_globals(ops, context)
    for op in ops:
        if isinstance(op, ml_program.ReturnOp):
            Builder.ahead_of(op).insert(func.ReturnOp(op.loc, op.operands, (), op.attrs))
            op.erase()
        elif isinstance(op, ml_program.FuncOp):
            function = Builder.ahead_of(op).insert(func.FuncOp(op.loc, attrs=op.attrs, regions=[op.body.take()]))
            context.symbols.around(op).add(function)
            op.erase()


class LowerMlProgram(Pass, name="lower-ml-program"):
    """Rewrites ml_program's globals as memref.global, and its functions as func.func. one-shot-bufferize does too."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        lower_ml_program(root, context)

    def lowers(self) -> Collection[type[Operation]]:
        return _OPS
