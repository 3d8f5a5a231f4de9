"""Replaces calls by the bodies of the functions that they call."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lowerdeck.analysis.call_graph import bottom_up, call_graph
from lowerdeck.dialects import cf, func, llvm, scf
from lowerdeck.dialects.affine.roles import Roles
from lowerdeck.dialects.function_like import FunctionLike, ReturnLike
from lowerdeck.ir.attributes import ArrayAttr, DictionaryAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Operation, Region
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.loops.licm import HoistLoopInvariants
from lowerdeck.passes.transforms.affine_rules import binds_values, hide_forbidden_operands, roles_hold
from lowerdeck.passes.transforms.canonicalize import Canonicalize
from lowerdeck.passes.transforms.cse import EliminateCommonSubexpressions
from lowerdeck.passes.transforms.stack import stack_elements
from lowerdeck.passes.transforms.symbol_dce import remove_dead_symbols
from lowerdeck.rewrite.inlining import inline_region, instantiate, is_straight_line

# The budget of one run: FREE_COPIES ops, plus COPIES_PER_OP for each op of its input.
FREE_COPIES = 10_000
COPIES_PER_OP = 4
MAX_DEPTH = 64  # of the regions in a function, after inlining
MAX_STACK_ELEMENTS = 4096  # that inlining may add to the stack frame of one function

_REPLACEABLE_LINKAGES = ("weak", "linkonce")  # the linker may choose another body
_CLEANUPS = {cleanup.name: cleanup for cleanup in (Canonicalize, EliminateCommonSubexpressions, HoistLoopInvariants)}


class Inline(Pass, name="inline"):
    """Inlines calls to functions that are not recursive, then removes the private functions left unused."""

    default_pipeline: str = option(default="canonicalize", help="The transforms to run on each function, with commas.")
    inlining_threshold: int = option(default=-1, help="The largest callee, in percent of its caller; -1 sets no limit.")
    max_iterations: int = option(default=4, help="How often to look again for calls that inlining has made direct.")

    needs_symbol_table = True
    ignored_options = ("op-pipelines",)

    def run(self, root: Operation, context: Context) -> None:
        _Inliner(self, root, context).run()
        remove_dead_symbols(root, context.symbols, _is_definition)

    def cleanups(self) -> list[Pass]:
        names = self.default_pipeline.replace(",", " ").split()
        for name in names:
            if name not in _CLEANUPS:
                hint = f"choose among {', '.join(_CLEANUPS)}, and put any other pass after inline"
                raise CompileError(
                    "unsupported", f"inline cannot run '{name}' as its default-pipeline", None, hint=hint
                )
        return [_CLEANUPS[name]() for name in names]


def _is_definition(symbol: Operation) -> bool:
    return isinstance(symbol, FunctionLike) and not symbol.is_declaration


class _Site(NamedTuple):
    """An op, its nesting depth in its function, and whether it runs at most once in each call of that function."""

    op: Operation
    depth: int
    runs_once: bool


def _sites(function: FunctionLike) -> Iterator[_Site]:
    pending = [_Site(function, 0, True)]
    while pending:
        outer = pending.pop()
        is_straight = outer.runs_once and not isinstance(outer.op, LoopLike)
        for block in (block for region in outer.op.regions for block in region.blocks):
            for op in block.ops:
                site = _Site(op, outer.depth + 1, is_straight and block.prev is None)
                yield site
                if op.regions and op.is_registered and not op.is_isolated:
                    pending.append(site)


@dataclass(frozen=True)
class _Callee:
    """A summary of an inlinable function, taken after its own calls have been inlined."""

    body: Region
    size: int
    depth: int
    stack_elements: float
    has_affine_ops: bool
    is_one_block: bool

    @staticmethod
    def of(function: FunctionLike) -> _Callee | None:
        sites = list(_sites(function))
        if _forbids_inlining(function) or not all(_can_move(site) for site in sites):
            return None
        stack = ((site, stack_elements(site.op)) for site in sites)
        body = function.body
        return _Callee(
            body,
            size=len(sites),
            depth=max(site.depth for site in sites),
            stack_elements=sum(elements if site.runs_once else math.inf for site, elements in stack if elements),
            has_affine_ops=any(binds_values(site.op) for site in sites),
            is_one_block=is_straight_line(body),
        )


def _forbids_inlining(op: Operation) -> bool:
    """Whether a function or a call must not be inlined.

    `passthrough` may hold any attribute, and a byval argument needs a copy.
    """
    if not op.attrs.keys().isdisjoint(("no_inline", "passthrough", "var_callee_type")):
        return True
    if isinstance(op, llvm.FuncOp) and op.linkage in _REPLACEABLE_LINKAGES:
        return True
    arguments = op.attrs.get("arg_attrs")
    items = arguments.items if isinstance(arguments, ArrayAttr) else ()
    return any(isinstance(attrs, DictionaryAttr) and "llvm.byval" in attrs.mapping for attrs in items)


def _can_move(site: _Site) -> bool:
    op = site.op
    if isinstance(op, llvm.CallOp) and op.tail_call != "none":  # valid only in the callee's own frame
        return False
    return op.is_registered and not op.is_isolated and (site.depth == 1 or not isinstance(op, ReturnLike))


class _Inliner:
    def __init__(self, options: Inline, root: Operation, context: Context) -> None:
        self.options = options
        self.context = context
        self.cleanups = options.cleanups()
        self.graph = call_graph(root, context.symbols)
        self.copies_left = FREE_COPIES + COPIES_PER_OP * len(root.walk())
        self.callees: dict[Operation | None, _Callee | None] = {}

    def run(self) -> None:
        called = {callee for callees in self.graph.values() for callee in callees}
        for component in bottom_up(self.graph):
            is_recursive = len(component) > 1 or component[0] in self.graph[component[0]]
            for function in component:
                # Inlined allocas would stay live at every level of a recursion.
                self._inline_into(function, stack_left=0 if is_recursive else MAX_STACK_ELEMENTS)
                if function in called and not is_recursive:
                    self.callees[function] = _Callee.of(function)

    def _inline_into(self, caller: FunctionLike, stack_left: float) -> None:
        self._clean(caller)
        for _ in range(self.options.max_iterations):
            sites = list(_sites(caller))
            threshold = self.options.inlining_threshold
            largest = math.inf if threshold < 0 else len(sites) * threshold / 100
            roles = Roles()
            changed = False
            for site, callee in self._calls(sites, caller):
                is_too_large = callee.size > min(largest, self.copies_left)
                if is_too_large or callee.stack_elements > (stack_left if site.runs_once else 0):
                    continue
                self.copies_left -= callee.size
                if _inline(site, callee, roles):
                    stack_left -= callee.stack_elements
                    changed = True
            if not changed:
                return
            hide_forbidden_operands(caller)
            self._clean(caller)

    def _calls(self, sites: Iterable[_Site], caller: FunctionLike) -> list[tuple[_Site, _Callee]]:
        """The calls to inline. Those that split a block come last, in reverse, so that each op moves once."""
        calls = [(site, callee) for site in sites if (callee := self._callee_at(site, caller))]
        splitting = [(site, callee) for site, callee in reversed(calls) if not callee.is_one_block]
        return [(site, callee) for site, callee in calls if callee.is_one_block] + splitting

    def _callee_at(self, site: _Site, caller: FunctionLike) -> _Callee | None:
        call = site.op
        if not isinstance(call, func.CallOp | llvm.CallOp) or call.callee is None or _forbids_inlining(call):
            return None
        callee = self.callees.get(self.context.symbols.lookup(caller, call.callee))
        return callee if callee is not None and _has_room(site, callee) else None

    def _clean(self, function: FunctionLike) -> None:
        for cleanup in self.cleanups:
            cleanup.run(function, self.context)


def _may_lose_symbols(site: _Site, callee: _Callee) -> bool:
    """The callee's top-level values remain affine symbols only at the top level of the caller."""
    return callee.has_affine_ops and site.depth > 1


def _has_room(site: _Site, callee: _Callee) -> bool:
    if site.depth + callee.depth > MAX_DEPTH:
        return False
    takes_blocks = site.depth == 1 or isinstance(site.op.parent_op, scf.ExecuteRegionOp)
    return callee.is_one_block or (takes_blocks and not _may_lose_symbols(site, callee))


def _inline(site: _Site, callee: _Callee, roles: Roles) -> bool:
    call = site.op
    body = instantiate(callee.body, call.operands)
    if _may_lose_symbols(site, callee) and not _keeps_symbols(call, body, roles):
        body.entry.erase()
        return False
    inline_region(call, body, llvm.BrOp if isinstance(call, llvm.CallOp) else cf.BranchOp)
    return True


def _keeps_symbols(call: Operation, body: Region, roles: Roles) -> bool:
    """Whether the affine ops of a one-block body would be valid at the call. That depends on where they are."""
    assert call.parent is not None
    ops = body.entry.ops
    body.entry.move_ops(call.parent, call)
    holds = roles_hold((inner for op in ops for inner in op.walk()), roles)
    for op in ops:
        op.detach()
        body.entry.insert(op)
    return holds
