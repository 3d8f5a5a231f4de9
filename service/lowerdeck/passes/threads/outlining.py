"""Moves the body of each loop over tasks into a function, which runs the tasks from its first argument to its second.

The loop becomes one call for all of them, which is right as it stands. The body must optimise as it did in place, so
constants, globals and views are computed again inside, and buffers that are known to be separate are marked.
"""

from __future__ import annotations

from lowerdeck.analysis.captures import captured_values
from lowerdeck.analysis.dependences.buffers import Buffers
from lowerdeck.analysis.placement import is_on_host
from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import func, memref, scf
from lowerdeck.dialects.affine.arithmetic import known
from lowerdeck.ir.attributes import UNIT, DictionaryAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.interfaces import ViewLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.marks import Mark, has_mark, marked
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Value, types_of
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX, ComplexType, FunctionType, MemRefType, ScalarType, VectorType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.to_llvm.func import UNALIASED
from lowerdeck.passes.threads.tasks import TASKS, Range, Splitter, is_task_loop, wants_threads

_MAX_VIEW_DEPTH = 8
_MAX_COMPARED_BUFFERS = 64


class OutlineTasks(Pass, name="scf-outline-tasks"):
    """Moves the body of each scf.parallel with the attribute lowerdeck.tasks into a function of its own."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        loops = [op for op in root.walk() if isinstance(op, scf.ParallelOp) and _is_outlined(op, context)]
        # All are analysed first, since outlining changes the calls and the views that the analysis follows.
        buffers, sharing = Buffers(context.symbols, trusts_callers=False), _Sharing(context.symbols)
        bodies = [_Body(loop) for loop in loops]
        unaliased = [
            set() if any(map(sharing.is_in, (body.loop, *body.repeated))) else _unaliased(body, buffers)
            for body in bodies
        ]
        builder = Splitter(root, context.symbols)
        for body, separate in zip(bodies, unaliased, strict=True):
            _outline(body, separate, builder)

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        loops = survey.ops_of(scf.ParallelOp) if wants_threads(context) else ()
        return self if any(_is_outlined(loop, context) for loop in loops) else None


def _is_outlined(loop: scf.ParallelOp, context: Context) -> bool:
    if not is_task_loop(loop) or not is_on_host(loop) or any(map(is_task_loop, loop.ancestors())):
        return False
    is_in_kernel = any(has_mark(up.loc, Mark.SHARED) for up in loop.ancestors())
    return not (is_in_kernel and context.has_tiny_arguments and loop.constant_trip_count() is None)


class _Body:
    """What a loop's body needs from outside: ops to run again, each after its operands, and values to be passed."""

    def __init__(self, loop: scf.ParallelOp) -> None:
        self.loop, self.ops = loop, loop.walk()[1:]
        self.repeated: dict[Operation, None] = {}
        self.captured: dict[Value, None] = {}
        for value in captured_values(loop):
            self._import(value, _MAX_VIEW_DEPTH)
        for value in (loop.lower_bound[0], loop.step[0]):
            self._import(value, 0)

    def _import(self, value: Value, depth: int) -> None:
        op = value.op
        is_view = depth > 0 and isinstance(op, ViewLike | memref.DimOp)
        if op is None or op.regions or op.effects is not Effect.NONE or (op.operands and not is_view):
            self.captured[value] = None
        elif op not in self.repeated:
            for operand in op.operands:
                self._import(operand, depth - 1)
            self.repeated[op] = None


class _Sharing:
    """Finds code that may reach memory other than through its operands and constants, or update it atomically."""

    def __init__(self, symbols: SymbolTables) -> None:
        self._symbols = symbols
        self._known: dict[Operation, bool] = {}

    def is_in(self, root: Operation) -> bool:
        if root not in self._known:
            self._known[root] = True  # It may be recursive.
            self._known[root] = any(map(self._shares, root.walk()))
        return self._known[root]

    def _shares(self, op: Operation) -> bool:
        if isinstance(op, func.CallOp):
            callee = self._symbols.lookup(op, op.callee)
            return not isinstance(callee, func.FuncOp) or callee.is_declaration or self.is_in(callee)
        if isinstance(op, memref.GetGlobalOp):
            return not self._symbols.require(op, op.global_name, memref.GlobalOp).constant
        if isinstance(op, memref.AtomicRMWOp | memref.GenericAtomicRMWOp | func.CallIndirectOp):
            return True
        loads_address = Effect.READ in op.effects and not all(map(_is_data, op.result_types))
        return loads_address or op.dialect in ("llvm", "builtin")


def _is_data(type: Type) -> bool:
    return isinstance(type, ScalarType | VectorType | ComplexType)


def _unaliased(body: _Body, buffers: Buffers) -> set[Value]:
    """The captured buffers that are separate from the others."""
    reached = [value for value in body.captured if not _is_data(value.type)]
    if len(reached) > _MAX_COMPARED_BUFFERS or not all(isinstance(value.type, MemRefType) for value in reached):
        return set()
    return {
        value for value in reached if all(other is value or buffers.are_separate(value, other) for other in reached)
    }


def _outline(body: _Body, unaliased: set[Value], builder: Splitter) -> None:
    loop, captured = body.loop, list(body.captured)
    owner = loop.enclosing(func.FuncOp)
    assert owner is not None
    entry = Block([INDEX, INDEX, *types_of(captured)])
    table = builder.symbols.around(owner)
    name = table.unused_name(f"{owner.sym_name}.tasks")
    marks = [DictionaryAttr.of({UNALIASED: UNIT} if value in unaliased else {}) for value in (None, None, *captured)]
    fields = {"sym_visibility": "private", "no_inline": True, "arg_attrs": marks if unaliased else None}
    type = FunctionType(entry.arg_types, ())
    beside = Builder(
        marked(loop.loc, Mark.SHARED) if has_mark(owner.loc, Mark.SHARED) else loop.loc, table.block, owner
    )
    table.add(beside.build(func.FuncOp, {TASKS: UNIT}, sym_name=name, function_type=type, body=Region(entry), **fields))

    builder.move_ahead_of(loop)
    whole = Range(*(known(group[0]) for group in loop.bounds))
    arguments = [builder.index(0), builder.index(builder.trips(whole)), *captured]
    builder.build(func.CallOp, callee=name, arguments=arguments, outputs=[])

    builder.move_to(entry)
    copies = Cloner(dict(zip(captured, entry.args[2:], strict=True)))
    for op in body.repeated:
        builder.insert(copies.op(op))
    for op in body.ops:
        op.set_operands([copies.values.get(operand, operand) for operand in op.operands])
    lower, _, step = (item if isinstance(item, int) else copies.values.get(item, item) for item in whole)
    tasks = builder.insert(scf.ForOp.over(loop.loc, entry.args[0], entry.args[1], builder.index(1)))
    builder.insert(func.ReturnOp(loop.loc))
    builder.move_to(tasks.body.entry)
    position = builder.add(lower, builder.multiply(tasks.induction_variable, step))
    loop.body.entry.args[0].replace_uses(builder.index(position))
    loop.body.entry.terminator.erase()
    loop.body.entry.move_ops(tasks.body.entry)
    builder.insert(scf.YieldOp(loop.loc))
    loop.erase()
