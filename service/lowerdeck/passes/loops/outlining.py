"""Keeps the functions that LLVM sees small, so that compile time is linear in the number of loops.

For each loop that it changes, LLVM's vectoriser does work in proportion to the whole function, as do instcombine,
indvars and strength reduction. A function with many loops therefore has its nests moved into functions of their own,
and LLVM's inliner is kept from gathering many loops into one function. Other functions are left as they are.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from lowerdeck.analysis.call_graph import bottom_up, call_graph
from lowerdeck.analysis.natural_loops import NaturalLoop, natural_loops
from lowerdeck.codegen.shared_lines import SharedLines
from lowerdeck.dialects import llvm
from lowerdeck.dialects.llvm.loop_annotations import ANNOTATION, LoopAnnotationAttr, loop_options
from lowerdeck.ir.attributes import UNIT, IntegerAttr
from lowerdeck.ir.cfg import erase_unreachable, predecessors
from lowerdeck.ir.operation import Block, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I32
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.loops.extraction import extract_loop
from lowerdeck.passes.loops.sharing import share_nests

_MAX_OPTIMIZED_CALLS = 2  # Times `max_loops`.
_NOT_INTERLEAVED = loop_options(ANNOTATION, interleave=loop_options("loop_interleave", count=IntegerAttr(1, I32)))


class OutlineLoops(Pass, name="llvm-outline-loops"):
    """Moves the loop nests of an llvm.func that has many into functions of their own."""

    max_loops: int = option(default=64, help="a function with more loops, its callees' included, is split")

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        _Splitter(self.max_loops, context.symbols).run(root)


def outline_and_share(shared: SharedLines) -> Pass:
    """The pass, after which equal nests share one function. It adds to `shared` what tells their lines apart."""

    class OutlineAndShare(OutlineLoops):
        def run(self, root: Operation, context: Context) -> None:
            splitter = _Splitter(self.max_loops, context.symbols)
            splitter.run(root)
            shared.update(share_nests(splitter.calls, splitter.symbols))

    return OutlineAndShare()


def has_many_loops(module: Operation) -> bool:
    """Whether a function is past the default limit, so that the pass has work to do."""
    splitter = _Splitter(OutlineLoops().max_loops, SymbolTables())
    for function in splitter.functions(module):
        weight = splitter.weight(function, natural_loops(function.body))
        if weight > splitter.limit:
            return True
        splitter.weights[function] = 0 if function.no_inline else weight
    return False


class _Splitter:
    """The weight of some code is the number of loops in it once its calls are inlined."""

    def __init__(self, limit: int, symbols: SymbolTables) -> None:
        self.limit, self.symbols = limit, symbols
        self.weights: dict[Operation | None, int] = {}
        self.calls: list[llvm.CallOp] = []

    def run(self, root: Operation) -> None:
        for function in self.functions(root):
            self._visit(function)

    def functions(self, root: Operation) -> list[llvm.FuncOp]:
        """Callees first."""
        components = bottom_up(call_graph(root, self.symbols))
        return [function for component in components for function in component if isinstance(function, llvm.FuncOp)]

    def weight(self, function: llvm.FuncOp, loops: list[NaturalLoop]) -> int:
        return len(loops) + sum(self._calls(function.body.blocks).values())

    def _visit(self, function: llvm.FuncOp) -> None:
        loops = natural_loops(function.body)
        weight = self.weight(function, loops)
        if weight > self.limit:
            weight = self._split(function, loops)
        self.weights[function] = 0 if function.no_inline else weight

    def _calls(self, blocks: Iterable[Block]) -> dict[llvm.CallOp, int]:
        """The calls whose inlining would add loops, with their weights."""
        calls = (op for block in blocks for op in block.ops if isinstance(op, llvm.CallOp) and not op.no_inline)
        weights = {op: self.weights.get(self.symbols.lookup(op, op.callee), 0) for op in calls if op.callee}
        return {op: weight for op, weight in weights.items() if weight}

    def _split(self, function: llvm.FuncOp, loops: list[NaturalLoop]) -> int:
        """Returns the weight that is left."""
        weights: dict[NaturalLoop, int] = {}
        for loop in loops:
            inner = sum(weights[child] for child in loop.children)
            weights[loop] = 1 + inner + sum(self._calls(loop.own_blocks).values())
        # The largest nests within the limit. An innermost loop always qualifies, whatever it calls.
        small = {loop for loop in loops if weights[loop] <= self.limit or not loop.children}
        nests = [loop for loop in reversed(loops) if loop in small and loop.parent not in small]

        within_limit = {block for nest in nests if weights[nest] <= self.limit for block in nest.blocks}
        for call in self._calls(block for block in function.body.blocks if block not in within_limit):
            callee = self.symbols.lookup(call, call.callee or "")
            if not call.always_inline and isinstance(callee, llvm.FuncOp) and not callee.always_inline:
                call.set_attr("no_inline", UNIT)

        weight = self.weight(function, loops)
        if weight > self.limit and len(nests) > 1 and _may_split(function):
            erase_unreachable(function.body)
            _fold_members(function)
            incoming = predecessors(function.body)
            moved = sum(self._outline(function, nest, incoming) for nest in nests)
            # Only calls are left. LLVM would merge them into one block, which it compiles in quadratic time.
            if moved == len(nests) > _MAX_OPTIMIZED_CALLS * self.limit and not function.always_inline:
                function.set_attr("no_inline", UNIT)
                function.set_attr("optimize_none", UNIT)
            weight = self.weight(function, natural_loops(function.body))
        return weight

    def _outline(self, function: llvm.FuncOp, nest: NaturalLoop, incoming: Mapping[Block, list[Block]]) -> bool:
        latches = [block.terminator for block in nest.own_blocks if nest.header in block.successors]
        # Interleaving doubles the time to compile a loop, and gains little in a single sweep over memory.
        if nest.parent is None and not nest.children and not any(map(_is_annotated, latches)):
            for latch in latches:
                latch.set_attr("loop_annotation", _NOT_INTERLEAVED)
        if call := extract_loop(function, nest, incoming, self.symbols):
            self.calls.append(call)
        return call is not None


def _may_split(function: llvm.FuncOp) -> bool:
    """False if the function has properties that its outlined parts would have to share."""
    return not (function.passthrough or function.optimize_none or function.section or function.comdat)


def _is_annotated(branch: Operation) -> bool:
    return any(isinstance(attr, LoopAnnotationAttr) for attr in branch.attrs.values())


def _fold_members(function: llvm.FuncOp) -> None:
    """Folds extractvalue ops, so that a nest takes the pointers and sizes that it uses, not whole descriptors."""
    for op in function.walk():
        if isinstance(op, llvm.ExtractValueOp) and isinstance(member := op.fold([None]), Value):
            op.replace([member])
