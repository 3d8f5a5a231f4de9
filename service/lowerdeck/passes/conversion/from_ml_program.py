"""Gives each of ml_program's globals a buffer. A load copies it, so a later store leaves the loaded tensor alone."""

from __future__ import annotations

from lowerdeck.dialects import bufferization, memref, ml_program
from lowerdeck.ir.dense import constant_attr
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import MemRefType, TensorType, ranked_shape
from lowerdeck.passes.base import PatternPass
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

PATTERNS: Patterns[Rewriter] = Patterns()


def _buffer_type(op: Operation, type: TensorType) -> MemRefType:
    if not type.has_static_shape:
        raise op.error(f"needs a static shape to be lowered, not {type}", code="unsupported", hint="give it one")
    return MemRefType(ranked_shape(type), type.element)


def _buffer(op: ml_program.Access, builder: Rewriter, tensor: Value) -> Value:
    type = _buffer_type(op, tensor.type_as(TensorType))
    return builder.build(memref.GetGlobalOp, global_name=op.global_name, result=type).result


@PATTERNS.on(ml_program.GlobalOp)
def _global(op: ml_program.GlobalOp, builder: Rewriter) -> Replacement:
    type = _buffer_type(op, op.type)
    if op.value is not None and op.value.type is not op.type:
        raise op.error(f"is a {op.type}, but its value is a {op.value.type}")
    fields = {"sym_name": op.sym_name, "sym_visibility": op.sym_visibility, "constant": not op.is_mutable}
    builder.build(memref.GlobalOp, type=type, initial_value=op.value or constant_attr(0, op.type), **fields)
    return ()


@PATTERNS.on(ml_program.LoadOp, ml_program.LoadConstOp)
def _load(op: ml_program.LoadOp, builder: Rewriter) -> Replacement:
    source = _buffer(op, builder, op.result)
    (copy,) = builder.build(memref.AllocOp, result=source.type).results
    builder.insert(memref.CopyOp(op.loc, (source, copy)))
    load = builder.build(bufferization.ToTensorOp, buffer=copy, restrict=True, writable=True, result=op.result.type)
    return load.result


@PATTERNS.on(ml_program.StoreOp)
def _store(op: ml_program.StoreOp, builder: Rewriter) -> Replacement:
    target = _buffer(op, builder, op.value)
    builder.build(bufferization.MaterializeInDestinationOp, source=op.value, dest=target, writable=True)
    return ()


class ConvertMlProgramToMemRef(PatternPass, name="convert-ml-program-to-memref"):
    """Lowers ml_program's globals to memref's. One with no value starts as zeros."""

    patterns = PATTERNS
    needs_symbol_table = True
