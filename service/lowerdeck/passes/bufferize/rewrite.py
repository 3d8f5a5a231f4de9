"""Applies a plan: each tensor takes its buffer's type, and then ops on buffers replace the ops on tensors."""

from __future__ import annotations

import itertools

from lowerdeck.dialects import bufferization, scf, vector
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir.interfaces import (
    CallLike,
    Channel,
    DestinationStyle,
    LoopLike,
    RegionBranch,
)
from lowerdeck.ir.marks import Mark, marked
from lowerdeck.ir.operation import Effect, Operation, Use, Value, replace_all_uses
from lowerdeck.passes.bufferize.buffer_builder import BufferBuilder
from lowerdeck.passes.bufferize.contracts import Setting
from lowerdeck.passes.bufferize.patterns import PATTERNS
from lowerdeck.passes.bufferize.plan import Plan
from lowerdeck.rewrite.channels import erase_channels, erase_invariant_channels


def rewrite(function: FunctionLike, plan: Plan, setting: Setting, builder: BufferBuilder) -> None:
    builder.plan = plan
    _Rewrite(function, plan, setting, builder).run()


def _anchor(op: Operation) -> Operation:
    """The op before which `op`'s replacement goes. scf.forall.in_parallel and vector.mask may hold no others."""
    parent = op.parent_op
    return parent if isinstance(parent, scf.InParallelOp | vector.MaskOp) else op


class _Rewrite:
    def __init__(self, function: FunctionLike, plan: Plan, setting: Setting, builder: BufferBuilder) -> None:
        self.function, self.plan, self.builder = function, plan, builder
        ops = [op for op in function.walk() if any(value in plan.types for value in op.operands + op.results)]
        self.known = dict.fromkeys(filter(setting.is_known, ops))
        # Query these while the ops still have tensor types.
        self.destinations = {op: op.destinations() for op in self.known if isinstance(op, DestinationStyle)}
        self.callees = {op: setting.callee(op)[0] for op in self.known if isinstance(op, CallLike)}
        self.uncast: dict[Use, Value] = {}

    def run(self) -> None:
        self._retype()
        for op in self.known:
            op.loc = marked(op.loc, Mark.TENSOR)
        # The insertions of a parallel loop happen at once, so the copies of their sources come before all of them.
        for anchor, group in itertools.groupby(self.known, _anchor):
            ops = list(group)
            for step, op in itertools.product((self._prepare_operands, self._replace), ops):
                self.builder.move_ahead_of(anchor)
                self.builder.loc = op.loc
                step(op)
        for op in reversed(self.known):
            if isinstance(op, RegionBranch):
                erase_invariant_channels(op, self.plan.types.__contains__)
        # Some buffers and views stood for tensors that gave only a shape, or that were written elsewhere.
        while self.builder.made:
            op = self.builder.made.pop()
            if op.results and op.effects in (Effect.NONE, Effect.ALLOCATE) and not op.results[0].uses:
                op.erase()

    def _retype(self) -> None:
        builder = self.builder
        for value, type in self.plan.types.items():
            uses = value.operand_uses()
            if value in self.plan.foreign:
                assert value.block is not None
                builder.move_to(value.block, value.block.first if value.op is None else value.op.next)
                builder.loc = (value.op or self.function).loc
                buffer = builder.build(bufferization.ToBufferOp, tensor=value, read_only=True, buffer=type).buffer
                for use in uses:
                    if use.op in self.known:
                        use.set(buffer)
                continue
            tensor_type, value.type = value.type, type
            for use in uses:
                if use.op not in self.known:
                    builder.move_ahead_of(_anchor(use.op))
                    use.set(builder.value(bufferization.ToTensorOp, (value,), tensor_type))

    def _prepare_operands(self, op: Operation) -> None:
        plan, builder, operands = self.plan, self.builder, list(op.operands)
        uses = [Use(op, position) for position in range(len(operands))]
        for use in filter(plan.copies.__contains__, uses):
            operands[use.position] = builder.copy_of(use.value, plan.copies[use])
        for use in filter(plan.copied_back.__contains__, uses):
            operands[use.position] = plan.copied_back[use].value
            builder.copy(use.value, operands[use.position])
        for use in filter(plan.casts.__contains__, uses):
            self.uncast[use] = operands[use.position]
            operands[use.position] = builder.cast(operands[use.position], plan.casts[use])
        op.set_operands(operands)

    def _replace(self, op: Operation) -> None:
        if (pattern := PATTERNS.get(type(op))) is not None:
            replacement = pattern(op, self.builder)
            assert replacement is not None
            if isinstance(replacement, Value):
                copy = self.plan.copied_views.get(op.results[0])
                replacement = (replacement if copy is None else self.builder.copy_of(replacement, copy),)
            op.replace(replacement)
        elif op in self.destinations:
            replace_all_uses(op.results, [use.value for use in self.destinations[op]])
            op.results = ()
        elif op in self.callees:
            for result, type_ in zip(op.results, self.callees[op].type.results, strict=True):
                # Use the argument for this result, even if the callee is later changed to return a clone.
                if (argument := self.plan.returned_arguments.get(result)) is not None:
                    result.replace_uses(self.uncast[argument])
                result.type = type_
        elif isinstance(op, LoopLike):
            shared = op.shared()
            for each in shared:
                replace_all_uses([each.argument, each.result], [each.init.value] * 2)
            erase_channels(Channel([each.argument, each.result], [each.init]) for each in shared)
