"""The steps that bufferize, and the sets of patterns on tensors."""

from __future__ import annotations

import re

from lowerdeck.dialects import bufferization, func, memref, tensor
from lowerdeck.dialects.linalg import building
from lowerdeck.dialects.linalg.elementwise import CopyOp
from lowerdeck.dialects.transform import tensors
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import nearest_table
from lowerdeck.ir.types import MemRefType
from lowerdeck.passes.bufferize.empty_tensors import EliminateEmptyTensors
from lowerdeck.passes.bufferize.one_shot import OneShotBufferize
from lowerdeck.passes.bufferize.placement.passes import BufferLoopHoisting
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.schedule.state import State, expect
from lowerdeck.passes.schedule.steps import Outcome, fixed_pattern_set, step_on_each
from lowerdeck.passes.transforms.canonicalize import Canonicalize
from lowerdeck.passes.transforms.tensors import sizes


@step_on_each(tensors.OneShotBufferizeOp)
def _one_shot_bufferize(op: tensors.OneShotBufferizeOp, target: Operation, state: State) -> Outcome:
    if not target.is_symbol_table and (op.bufferize_function_boundaries or not isinstance(target, func.FuncOp)):
        raise Refusal("it applies to a module; or, without bufferize_function_boundaries, to a function")
    layout = re.sub(r"(?<=.)(?=[A-Z])", "-", op.function_boundary_type_conversion or "InferLayoutMap").lower()
    written = set(target.walk())
    OneShotBufferize(
        bufferize_function_boundaries=op.bufferize_function_boundaries,
        function_boundary_type_conversion=layout,
        allow_unknown_ops=op.allow_unknown_ops,
        test_analysis_only=op.test_analysis_only,
    ).run(target, state.context)
    for copy in target.walk() if op.memcpy_op == CopyOp.name else ():
        if isinstance(copy, memref.CopyOp) and copy not in written and isinstance(copy.operands[0].type, MemRefType):
            building.named(Builder.ahead_of(copy), CopyOp, copy.operands[:1], copy.operands[1])
            copy.erase()
    return [target]


@step_on_each(tensors.EmptyToAllocTensorOp)
def _empty_to_alloc_tensor(op: tensors.EmptyToAllocTensorOp, target: Operation, state: State) -> Outcome:
    type = expect(target, tensor.EmptyOp).result.type
    allocation = Builder.ahead_of(target).build(bufferization.AllocTensorOp, dynamic_sizes=target.operands, result=type)
    target.replace(allocation.results)
    return [allocation]


@step_on_each(tensors.EliminateEmptyTensorsOp)
def _eliminate_empty_tensors(op: tensors.EliminateEmptyTensorsOp, target: Operation, state: State) -> None:
    scope = next(each for each in (target, *target.ancestors()) if each.is_isolated)
    EliminateEmptyTensors().run(scope, state.context)


@step_on_each(tensors.BufferLoopHoistingOp)
def _buffer_loop_hoisting(op: tensors.BufferLoopHoistingOp, target: Operation, state: State) -> None:
    BufferLoopHoisting().run(target if target.is_symbol_table else nearest_table(target), state.context)


fixed_pattern_set(tensors.TilingCanonicalizationOp, Canonicalize())
fixed_pattern_set(tensors.ResolveDimsOp, sizes.PATTERNS)
