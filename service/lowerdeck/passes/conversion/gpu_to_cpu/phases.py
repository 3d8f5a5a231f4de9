"""Turns a kernel into a step function, which runs one thread from one suspension to the next.

    step(point, uniforms, ids..., arguments...) -> (next point, uniforms)

Each suspension becomes a return, and the code after it a case of a switch on `point`. A value that is live across a
suspension is rematerialised if that is cheap, which keeps addresses visible to LLVM's vectoriser. Otherwise it is
spilled: to `uniforms` if it is uniform and the block runs in lockstep, or else to an array with an element per thread.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass
from enum import IntEnum

from lowerdeck.analysis.divergence import Divergence
from lowerdeck.codegen.launches import SuspensionPoint
from lowerdeck.dialects import llvm
from lowerdeck.dialects.branches import Edge
from lowerdeck.ir.attributes import TypeAttr
from lowerdeck.ir.cfg import dominance_scopes, erase_unreachable
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.operation import Block, Effect, Operation, Value, types_of
from lowerdeck.ir.types import I32
from lowerdeck.passes.conversion.gpu_to_cpu.guards import Guard, all_hold, assume, find_guards
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import (
    IDS,
    LINEAR,
    THREAD_IDS,
    CpuEmitter,
    ReadId,
    Suspend,
    SuspendInWarp,
)
from lowerdeck.passes.conversion.gpu_to_cpu.reconvergence import reconverge_loops
from lowerdeck.passes.conversion.gpu_to_cpu.storage import move_stack, thread_slot
from lowerdeck.passes.conversion.to_llvm.converter import Position

_MAX_RECOMPUTED_OPS = 40
_MAX_PHASES = 48  # LLVM's time grows faster than the number of loop nests in a function.
_MAX_CARRIED = 256  # uniform values times suspensions: every phase passes on every value. The rest spill per thread.
_MAX_GUARDED_VALUES = 1000  # A kernel with guards is compiled twice.


class Point(IntEnum):
    """The points that every kernel has. Suspension points are numbered from 1. runtime/child/gpu.ll uses these too."""

    START = 0
    DONE = -1
    PROBE = -2
    """Only evaluates the kernel's guards, and returns 1 if they all hold for the thread."""
    UNGUARDED = -3
    """Like START, but assumes that the guards hold."""


@dataclass(frozen=True)
class Step:
    function: llvm.FuncOp
    points: list[SuspensionPoint]
    in_lockstep: bool
    """Whether all the threads of a block provably pass the same points, so that no scheduler is needed."""
    has_guards: bool


def make_step(function: llvm.FuncOp, threads: int, e: CpuEmitter) -> Step:
    """Rewrite `function` in place. It holds a kernel's body, with every call that may suspend inlined."""
    erase_unreachable(function.body)
    reconverge_loops(function.body, e)
    suspensions = [op for op in function.walk() if isinstance(op, Suspend)]
    uniform: set[Value] = set()
    in_lockstep = len(suspensions) <= _MAX_PHASES and not any(isinstance(op, SuspendInWarp) for op in suspensions)
    if suspensions:
        move_stack(function, threads, e)
    if suspensions and in_lockstep:
        found = Divergence(function.body, _varies_by_thread)
        in_lockstep = found.divergent.isdisjoint(op.parent for op in suspensions)
        uniform = set(_values_of(function.body.blocks)) - found.varying if in_lockstep else set()
    splitter = _Splitter(function, threads, e)
    points = splitter.split(suspensions)
    splitter.restore_dominance(uniform, _MAX_CARRIED // max(len(points), 1))
    return Step(function, points, in_lockstep, bool(splitter.guards))


def _is_repeatable(op: Operation) -> bool:
    """Whether its results depend only on its operands, so that it can be rematerialised."""
    if isinstance(op, llvm.LoadOp):
        return op.invariant
    return op.effects is Effect.NONE and not isinstance(op, llvm.FreezeOp)


def _varies_by_thread(op: Operation) -> bool:
    """Threads run one after another, so even loads from one address may give them different values."""
    return not _is_repeatable(op) or (isinstance(op, ReadId) and op.id in THREAD_IDS)


def _values_of(blocks: list[Block]) -> list[Value]:
    return [value for block in blocks for value in (*block.args, *(r for op in block.ops for r in op.results))]


class _Splitter:
    def __init__(self, function: llvm.FuncOp, threads: int, e: CpuEmitter) -> None:
        self._function, self._threads, self._e = function, threads, e
        self._order = erase_unreachable(function.body)
        self._start = function.body.entry
        arguments, self._start.args = self._start.args, []
        self._entry = function.body.insert(Block([I32, I32, *[I32] * len(IDS), *types_of(arguments)]), self._start)
        self._exit = function.body.insert(Block([I32]))
        self._ids = dict(zip(IDS, self._entry.args[2:], strict=False))
        for old, new in zip(arguments, self._entry.args[2 + len(IDS) :], strict=True):
            old.replace_uses(new)
        self._values = _values_of(self._order)
        self._hoist()

        self.guards: list[Guard] = []
        self._spans: dict[Block | None, range] = {}
        self._costs: dict[Value, int] = {}
        self._slots: dict[Value, Value] = {}
        self._carried: list[Value] = []
        self._max_carried = 0
        self._uniform: Set[Value] = set()
        self._recipes: dict[Value, tuple[Value, ...]] = {}
        """The original operands of each value that may be rematerialised."""

    def _hoist(self) -> None:
        """Move pure ops on ids and arguments ahead of the switch. LLVM removes those that a phase does not use."""
        for op in (op for block in self._order for op in block.ops):
            if isinstance(op, ReadId):
                op.replace([self._ids[op.id]])
            elif self._can_hoist(op):
                op.detach()
                self._entry.insert(op)

    def _can_hoist(self, op: Operation) -> bool:
        if not op.results or any(operand.block is not self._entry for operand in op.operands):
            return False
        if isinstance(op, llvm.AllocaOp):
            return op.parent is self._start and op.size.constant is not None
        return op.is_speculatable() and _is_repeatable(op)

    def split(self, suspensions: list[Suspend]) -> list[SuspensionPoint]:
        e = self._e
        cases = [] if suspensions or len(self._values) > _MAX_GUARDED_VALUES else self._bypass_guards()
        for end in (block.terminator for block in self._order):
            if isinstance(end, llvm.ReturnOp):
                self._leave(end, Point.DONE)
        numbered = list(enumerate(suspensions, 1))
        for number, op in reversed(numbered):
            assert op.parent is not None
            cases.append((number, Edge(op.parent.split(op.next))))
            self._leave(op, number)
        e.loc = self._function.loc
        self._entry.insert(llvm.SwitchOp.on(e.loc, self._entry.args[0], Edge(self._start), cases))
        return [SuspensionPoint(number, isinstance(op, SuspendInWarp), *op.loc.position) for number, op in numbered]

    def _bypass_guards(self) -> list[tuple[int, Edge]]:
        e, self.guards = self._e, find_guards(self._start, self._entry)
        if not self.guards:
            return []
        e.loc = self._function.loc
        e.move_to(self._entry)
        is_unguarded, probe = e.compare("eq", self._entry.args[0], e.i32(Point.UNGUARDED)), e.add_block()
        e.move_to(probe)
        e.jump(self._exit, e.value(llvm.ZExtOp, (all_hold(self.guards, e),), I32))
        assume(self.guards, is_unguarded, e)
        return [(Point.PROBE, Edge(probe))]

    def _leave(self, op: Operation, point: int) -> None:
        self._e.move_ahead_of(op)
        self._e.jump(self._exit, self._e.i32(point))
        op.erase()

    def restore_dominance(self, uniform: Set[Value], max_carried: int) -> None:
        """Rematerialise or reload each value at the uses that its definition no longer dominates."""
        self._uniform, self._max_carried = uniform, max_carried
        body = self._function.body
        for time, (block, entering) in enumerate(dominance_scopes(body)):
            self._spans[block] = range(time, time) if entering else range(self._spans[block].start, time)
        for value in self._values:
            self._costs[value] = self._cost(value)
            if value.op is not None and value not in uniform and self._costs[value] <= _MAX_RECOMPUTED_OPS:
                self._recipes[value] = value.op.operands
        for block, ops in [(block, block.ops) for block in body.blocks]:
            known: dict[Value, Value] = {}
            for op in ops:
                if not all(self._dominates(operand, block) for operand in op.operands):
                    self._e.move_ahead_of(op)
                    op.set_operands([self._obtain(operand, block, known) for operand in op.operands])
        self._pass_uniforms()

    def _dominates(self, value: Value, block: Block) -> bool:
        return self._spans[block].start in self._spans[value.block]

    def _cost(self, value: Value) -> int:
        """The number of ops needed to recompute it without a per-thread spill."""
        op, cost = value.op, _MAX_RECOMPUTED_OPS + 1
        if value.block is self._entry:
            return 0
        if op is not None and _is_repeatable(op):
            cost = min(cost, 1 + sum(self._costs.get(operand, 0) for operand in op.operands))
        return 1 if value in self._uniform else cost

    def _obtain(self, value: Value, block: Block, known: dict[Value, Value]) -> Value:
        if self._dominates(value, block):
            return value
        if value not in known:
            if value.op is not None and value in self._recipes:
                copy = Cloner().op(value.op)
                copy.set_operands([self._obtain(operand, block, known) for operand in self._recipes[value]])
                known[value] = self._e.insert(copy).results[0]
            else:
                known[value] = self._e.load(self._slot(value), value.type)
        return known[value]

    def _slot(self, value: Value) -> Value:
        e, block = self._e, value.block
        assert block is not None
        if value not in self._slots:
            with e.at(self._entry, self._entry.last):
                if value in self._uniform and len(self._carried) < self._max_carried:
                    self._slots[value] = e.alloca(value.type)
                    self._carried.append(value)
                else:
                    self._slots[value] = thread_slot(value.type, self._threads, self._ids[LINEAR], e)
            with e.at(block, block.first if value.op is None else value.op.next):
                e.store(value, self._slots[value])
        return self._slots[value]

    def _pass_uniforms(self) -> None:
        """Thread the uniform values through the signature. Every thread gets the same ones and returns the same."""
        e, function = self._e, self._function
        e.loc = function.loc
        given = self._entry.args[1]
        given.type = llvm.StructType(types_of(self._carried))
        e.move_to(self._entry, self._entry.last)
        for number, value in enumerate(self._carried):
            e.store(e.extract(given, number), self._slots[value])
        e.move_to(self._exit)
        members: dict[Position, Value] = {(0,): self._exit.args[0]}
        for number, value in enumerate(self._carried):
            members[1, number] = e.load(self._slots[value], value.type)
        result = llvm.StructType((I32, given.type))
        e.finish(e.pack(result, members))
        function.set_attr("function_type", TypeAttr(llvm.FuncType(result, self._entry.arg_types)))
