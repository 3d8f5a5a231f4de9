"""Control flow becomes scf's, and variables become ml_program's globals. The ops inside the regions stay."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import ml_program, scf, tensor
from lowerdeck.dialects.tensor import building
from lowerdeck.dialects.tosa import control as ops
from lowerdeck.dialects.tosa.base import element_of, joined, shape_of
from lowerdeck.ir.attributes import SymbolRefAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import constant_attr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import TensorType
from lowerdeck.rewrite.inlining import splice
from lowerdeck.rewrite.walk import Patterns, Replacement, Rewriter

TO_SCF: Patterns[Rewriter] = Patterns()
TO_GLOBALS: Patterns[Rewriter] = Patterns()


def _cast_all(builder: Builder, values: Sequence[Value], types: Sequence[Type]) -> list[Value]:
    return [building.cast(builder, value, type) for value, type in zip(values, types, strict=True)]


def _truth(op: Operation, builder: Builder, condition: Value) -> Value:
    shape = tensor.tensor_type(condition).shape
    if shape is None:
        raise op.error(f"needs a ranked condition, not {condition.type}", code="unsupported", hint="give it a shape")
    return building.extract(builder, condition, [0] * len(shape))


def _inline(builder: Builder, region: Region, arguments: Sequence[Value]) -> Sequence[Value]:
    """Moves the region's ops to the end of the builder's block, and gives what it yielded."""
    block = region.entry
    return splice(block, _cast_all(builder, arguments, block.arg_types), builder.block).operands


@TO_SCF.on(ops.IfOp)
def _cond_if(op: ops.IfOp, builder: Rewriter) -> Replacement:
    blocks = [Block(), Block()]
    for block, region in zip(blocks, op.regions, strict=True):
        with builder.at(block):
            results = _cast_all(builder, _inline(builder, region, op.inputs), op.result_types)
            builder.insert(scf.YieldOp(op.loc, results))
    condition, regions = _truth(op, builder, op.condition), [Region(block) for block in blocks]
    return builder.insert(scf.IfOp(op.loc, (condition,), op.result_types, regions=regions)).results


@TO_SCF.on(ops.WhileOp)
def _while_loop(op: ops.WhileOp, builder: Rewriter) -> Replacement:
    carried = zip(op.inputs, op.body_graph.entry.terminator.operands, strict=True)
    types = [TensorType(joined(shape_of(first), shape_of(later)), element_of(first)) for first, later in carried]
    before, after = Block(types), Block(types)
    with builder.at(before):
        (condition,) = _inline(builder, op.cond_graph, before.args)
        builder.insert(scf.ConditionOp(op.loc, (_truth(op, builder, condition), *before.args)))
    with builder.at(after):
        builder.insert(scf.YieldOp(op.loc, _cast_all(builder, _inline(builder, op.body_graph, after.args), types)))
    inputs = _cast_all(builder, op.inputs, types)
    loop = builder.insert(scf.WhileOp(op.loc, inputs, types, regions=(Region(before), Region(after))))
    return _cast_all(builder, loop.results, op.result_types)


@TO_GLOBALS.on(ops.VariableOp)
def _variable(op: ops.VariableOp, builder: Rewriter) -> Replacement:
    zeros = constant_attr(0, op.type) if op.type.has_static_shape else None
    fields = {"sym_name": op.sym_name, "type": op.type, "value": op.initial_value or zeros}
    builder.build(ml_program.GlobalOp, sym_visibility="private", is_mutable=True, **fields)
    return ()


@TO_GLOBALS.on(ops.VariableReadOp)
def _variable_read(op: ops.VariableReadOp, builder: Rewriter) -> Replacement:
    load = builder.build(
        ml_program.GlobalLoadOp, symbol=SymbolRefAttr(op.variable), result=op.declaration(builder.symbols).type
    )
    return building.cast(builder, load.result, op.output.type)


@TO_GLOBALS.on(ops.VariableWriteOp)
def _variable_write(op: ops.VariableWriteOp, builder: Rewriter) -> Replacement:
    value = building.cast(builder, op.input, op.declaration(builder.symbols).type)
    builder.build(ml_program.GlobalStoreOp, symbol=SymbolRefAttr(op.variable), value=value)
    return ()
