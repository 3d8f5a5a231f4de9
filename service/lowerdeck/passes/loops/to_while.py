"""scf.for as scf.while. The counter stops at the upper bound, so that it cannot wrap."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import arith, llvm, memref, scf
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Block, Operation, Region, Value, types_of
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.loops import counted
from lowerdeck.passes.loops.scf_stack import may_carry_addresses
from lowerdeck.passes.transforms.stack import owns_stack_allocation


def for_to_while(loop: scf.ForOp) -> scf.WhileOp:
    builder, body = Builder.ahead_of(loop), loop.body.entry
    end, inits = body.terminator, (loop.lower_bound, *loop.init_args)
    test, carried = Block(body.arg_types), list(end.operands)
    end.erase()
    if _frees_stack(loop):
        carried = list(_wrap_in_scope(Builder(loop.loc, body), carried))
    with builder.at(test):
        is_below = arith.compare(builder, "ult" if loop.unsigned_cmp else "slt", test.args[0], loop.upper_bound)
        builder.insert(scf.ConditionOp(loop.loc, (is_below, *test.args)))
    with builder.at(body):
        variable, step = body.args[0], loop.step
        if _may_wrap(loop):
            step = builder.like(arith.MinUIOp, step, builder.like(arith.SubIOp, loop.upper_bound, variable))
        builder.insert(scf.YieldOp(end.loc, (builder.like(arith.AddIOp, variable, step), *carried)))
    attrs = {key: attr for key, attr in loop.attrs.items() if key not in loop.signature.attrs}
    result = builder.insert(scf.WhileOp(loop.loc, inits, types_of(inits), attrs, (Region(test), loop.body.take())))
    loop.replace(result.results[1:])
    return result


def _may_wrap(loop: scf.ForOp) -> bool:
    upper, step = loop.constant_bounds()[1], counted.constant_step(loop)
    return step != 1 and (upper is None or step is None or upper + step > counted.largest_step(loop.step.type))


def _frees_stack(loop: scf.ForOp) -> bool:
    """Whether each trip releases stack buffers, which scf.while does not. An llvm.alloca lasts to the return."""
    if not owns_stack_allocation(loop) or may_carry_addresses(loop):
        return False
    return not any(isinstance(op, llvm.AllocaOp) for op in loop.walk())


def _wrap_in_scope(builder: Builder, yielded: Sequence[Value]) -> Sequence[Value]:
    inner = Block()
    builder.block.move_ops(inner)
    inner.insert(memref.AllocaScopeReturnOp(builder.loc, yielded))
    return builder.insert(memref.AllocaScopeOp(builder.loc, (), types_of(yielded), regions=(Region(inner),))).results


class ForToWhile(Pass, name="scf-for-to-while"):
    """Rewrites scf.for as scf.while."""

    def run(self, root: Operation, context: Context) -> None:
        for op in reversed(root.walk()):
            if isinstance(op, scf.ForOp):
                for_to_while(op)
        counted.restore_affine_rules(root, context.symbols)
