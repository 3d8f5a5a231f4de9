"""Loops of llvm branches, for the ops that need one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lowerdeck.dialects import llvm
from lowerdeck.dialects.branches import Edge
from lowerdeck.ir.attributes import TypeAttr
from lowerdeck.ir.operation import Block, Region, Value, types_of
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import Extent


def with_branches(cv: Converter, stem: str, build: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    """Runs `build`, which may create blocks, must end in an unterminated one, and returns at most one value.

    Where the region allows only one block, as in an scf.for not yet lowered, the code is outlined into a function.
    """
    if cv.allows_blocks:
        with cv.control_flow() as following:
            results = build()
            cv.insert(llvm.BrOp.to(cv.loc, following))
        return results
    entry, end = Block(), Block()
    body, name = Region(entry, end), cv.table.unused_name(f"__outlined_{stem}")
    function = cv.table.add(llvm.FuncOp.build(cv.loc, sym_name=name, linkage="private", body=body))
    with cv.at(entry):
        results = build()
        cv.insert(llvm.BrOp.to(cv.loc, end))
    end.insert(llvm.ReturnOp(cv.loc, results))
    arguments = _capture(body)
    type = llvm.FuncType(results[0].type if results else llvm.VOID, entry.arg_types)
    function.set_attr("function_type", TypeAttr(type))
    return cv.insert(llvm.CallOp.to(cv.loc, name, type, arguments)).results


def _capture(body: Region) -> list[Value]:
    """Give the region an argument for each outside value that it uses. Returns those values."""
    captured: dict[Value, Value] = {}
    for op in (op for block in body.blocks for op in block.ops):
        for operand in op.operands:
            if operand not in captured and (operand.block is None or operand.block.parent is not body):
                captured[operand] = body.entry.add_argument(operand.type)
        op.set_operands([captured.get(operand, operand) for operand in op.operands])
    return list(captured)


class Loop:
    """Counts `index` from 0 up to `count`. What is built until `end` is its body. For use in `with_branches`."""

    def __init__(self, cv: Converter, count: Extent, *initial: Value) -> None:
        self._cv = cv
        self._header, self._body = cv.new_block(cv.index_type, *types_of(initial)), cv.new_block()
        self.index, *self.carried = self._header.args
        cv.insert(llvm.BrOp.to(cv.loc, self._header, (cv.index(0), *initial)))
        cv.move_to(self._header)
        self._goes_on = cv.compare("slt", self.index, cv.index(count))
        cv.move_to(self._body)

    def end(self, *following: Value) -> list[Value]:
        """Takes the values for the next iteration, and returns the loop's results."""
        cv = self._cv
        cv.insert(llvm.BrOp.to(cv.loc, self._header, (cv.like(llvm.AddOp, self.index, cv.index(1)), *following)))
        done = cv.new_block()
        self._header.insert(llvm.CondBrOp.on(cv.loc, self._goes_on, Edge(self._body), Edge(done)))
        cv.move_to(done)
        return self.carried
