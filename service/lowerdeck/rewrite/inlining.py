"""The mechanism of inlining. Which calls to inline is the caller's decision.

Nothing here depends on a dialect: a call is any op that stands for what a region returns.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.branches import Branch
from lowerdeck.dialects.function_like import ReturnLike
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.operation import Block, Operation, Region, Value, replace_all_uses


def is_straight_line(body: Region) -> bool:
    """Whether the body is one block that returns, so that inlining it needs no branches."""
    return body.first is body.last and isinstance(body.entry.last, ReturnLike)


def instantiate(body: Region, arguments: Sequence[Value]) -> Region:
    """A detached copy of a callee's body that uses `arguments` in place of its parameters."""
    copy = Cloner().region(body)
    for parameter, argument in zip(copy.entry.args, arguments, strict=True):
        parameter.replace_uses(argument)
    return copy


def inline_block(call: Operation, body: Region) -> None:
    """Replace `call` by an instantiated body of one block, whose terminator gives the results."""
    assert call.parent is not None
    end = body.entry.terminator
    body.entry.move_ops(call.parent, call)
    end.erase()
    call.replace(end.operands)


def inline_region(call: Operation, body: Region, branch: type[Branch]) -> None:
    """Replace `call` by an instantiated body. Unless that is straight-line code, each return becomes a `branch`.

    Splitting a block moves the ops after the call, so inline a block's calls from the last to the first.
    """
    if is_straight_line(body):
        inline_block(call, body)
        return
    block = call.parent
    assert block is not None and block.parent is not None
    continuation = block.split(call.next)
    call.replace([continuation.add_argument(type) for type in call.result_types])
    for inner in body.blocks:
        end = inner.terminator
        if isinstance(end, ReturnLike):
            inner.insert(branch.to(end.loc, continuation, end.operands))
            end.erase()
    body.entry.move_ops(block)
    body.entry.detach()
    body.move_blocks(block.parent, continuation)


def splice(block: Block, arguments: Sequence[Value], to: Block, before: Operation | None = None) -> Operation:
    """Moves a block's ops into another, with values for its arguments. Returns its terminator, erased."""
    replace_all_uses(block.args, arguments)
    end = block.terminator
    end.erase()
    block.move_ops(to, before)
    return end
