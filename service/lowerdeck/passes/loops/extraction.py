"""Moves a natural loop of an llvm.func into a function of its own. Its ops keep their locations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from lowerdeck.analysis.natural_loops import NaturalLoop
from lowerdeck.dialects import llvm
from lowerdeck.dialects.branches import BranchLike, Edge
from lowerdeck.dialects.llvm import intrinsics
from lowerdeck.ir.attributes import UNIT, DictionaryAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region, Value, replace_all_uses, types_of
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import scalar_of

_ALLOCATORS = ("malloc", "calloc", "aligned_alloc")
_MAX_STEPS = 8  # How far an address is followed towards its base.
CONSTANTS = (llvm.ConstantOp, llvm.ZeroOp, llvm.UndefOp, llvm.PoisonOp, llvm.AddressOfOp)
_TIED_TO_FRAME = (llvm.AllocaOp, llvm.InlineAsmOp, intrinsics.StackSave, intrinsics.OnPointer)
_SHARES_MEMORY = (llvm.CallOp, llvm.CallIntrinsicOp, llvm.AtomicRMWOp, llvm.CmpXchgOp, llvm.FenceOp, llvm.VaArgOp)


def extract_loop(
    function: llvm.FuncOp, loop: NaturalLoop, incoming: Mapping[Block, list[Block]], symbols: SymbolTables
) -> llvm.CallOp | None:
    """Returns the call, which takes the header's place. None if the loop has several exits or needs the stack frame."""
    blocks = _with_failure_blocks(loop.blocks, incoming)
    ops = [op for block in blocks for op in block.ops]
    inside = set(blocks)
    exits = [block.terminator for block in blocks for successor in block.successors if successor not in inside]
    if len(exits) != 1 or not all(map(_can_move, ops)):
        return None

    site, location = loop.header, loop.header.terminator.loc
    entry, header, leave = Block(), Block(site.arg_types), Block()
    site.move_ops(header)
    replace_all_uses(site.args, header.args)
    for block in blocks[1:]:
        block.detach()
    body = Region(entry, header, *blocks[1:], leave)
    [exit] = _redirect(body, site, header, leave)
    inner = Builder(location, entry)
    starts = [entry.add_argument(type) for type in site.arg_types]
    arguments = [*site.args, *_import_values(ops, inner)]
    inner.insert(llvm.BrOp.to(location, header, starts))

    defined = [*(arg for block in body.blocks[1:] for arg in block.args), *(v for op in ops for v in op.results)]
    outer = Builder(location, site)
    resume = outer.insert(llvm.BrOp.to(location, exit.block, exit.values))
    outputs = [value for value in defined if not all(_is_in(user.parent, body) for user in value.uses)]
    users = dict.fromkeys(user for value in outputs for user in value.uses if not _is_in(user.parent, body))
    type = llvm.FuncType(_return(outputs, Builder(location, leave)), entry.arg_types)

    table = symbols.around(function)
    name = table.unused_name(f"{function.sym_name}.loop")
    unaliased = _unaliased(arguments, ops, symbols)
    attrs = [DictionaryAttr.of({"llvm.noalias": UNIT} if value in unaliased else {}) for value in arguments]
    fields = {"linkage": "internal", "no_inline": True, "arg_attrs": attrs if unaliased else None}
    beside = Builder(location, table.block, function)
    table.add(beside.build(llvm.FuncOp, sym_name=name, function_type=type, body=body, **fields))

    outer.move_to(site, resume)
    call = outer.insert(llvm.CallOp.to(location, name, type, arguments))
    results = {
        value: outer.build(llvm.ExtractValueOp, container=call.results[0], position=(at,), result=value.type).result
        for at, value in enumerate(outputs)
    }
    for user in users:
        user.set_operands([results.get(operand, operand) for operand in user.operands])
    return call


def _with_failure_blocks(blocks: list[Block], incoming: Mapping[Block, list[Block]]) -> list[Block]:
    """A failed assertion leaves the loop, but never comes back to the caller."""
    inside = set(blocks)
    targets = dict.fromkeys(successor for block in blocks for successor in block.successors if successor not in inside)
    dead_ends = (block for block in targets if isinstance(block.terminator, llvm.UnreachableOp))
    return blocks + [block for block in dead_ends if inside.issuperset(incoming[block])]


def _can_move(op: Operation) -> bool:
    if isinstance(op, llvm.CallIntrinsicOp):  # It may be one that reads the frame.
        return not any(_holds_pointers(value.type) for value in (*op.operands, *op.results))
    is_lowered = op.dialect == "llvm" and not op.regions
    return is_lowered and not isinstance(op, _TIED_TO_FRAME)


def _is_in(block: Block | None, region: Region) -> bool:
    return block is not None and block.parent is region


def _redirect(body: Region, old_header: Block, header: Block, leave: Block) -> list[Edge]:
    """Points the back edges at `header` and the exits at `leave`. Returns the exits as they were."""
    exits = []
    for branch in (block.last for block in body.blocks):
        if isinstance(branch, BranchLike):
            edges = [Edge(header, edge.values) if edge.block is old_header else edge for edge in branch.edges]
            exits += [edge for edge in edges if not _is_in(edge.block, body)]
            branch.set_edges([edge if _is_in(edge.block, body) else Edge(leave) for edge in edges])
    return exits


def _import_values(ops: Sequence[Operation], entry: Builder) -> list[Value]:
    """Gives the ops a parameter for each value from outside, and returns those values.

    Constants and constant offsets are copied instead, so that LLVM still sees them.
    """
    body, copies = entry.block.parent, Cloner()
    assert body is not None
    arguments: list[Value] = []

    def imported(value: Value, steps: int) -> Value:
        if _is_in(value.block, body):
            return value
        if value not in copies.values:
            op = value.op
            is_offset = isinstance(op, llvm.GEPOp) and all(isinstance(v.op, CONSTANTS) for v in op.operands[1:])
            if op is not None and (isinstance(op, CONSTANTS) or (is_offset and steps < _MAX_STEPS)):
                for operand in op.operands:
                    imported(operand, steps + 1)
                entry.insert(copies.op(op))
            else:
                arguments.append(value)
                copies.values[value] = entry.block.add_argument(value.type)
        return copies.values[value]

    for op in ops:
        op.set_operands([imported(operand, 0) for operand in op.operands])
    return arguments


def _return(values: Sequence[Value], builder: Builder) -> Type:
    """Returns the values from the function as a struct, and gives the function's result type."""
    if not values:
        builder.insert(llvm.ReturnOp(builder.loc))
        return llvm.VOID
    packed = builder.value(llvm.PoisonOp, (), llvm.StructType(types_of(values)))
    for at, value in enumerate(values):
        packed = builder.build(llvm.InsertValueOp, container=packed, value=value, position=(at,)).result
    builder.insert(llvm.ReturnOp(builder.loc, [packed]))
    return packed.type


def _holds_pointers(type: Type) -> bool:
    return isinstance(scalar_of(type), llvm.PointerType | llvm.StructType | llvm.ArrayType)


def _unaliased(arguments: Sequence[Value], ops: Sequence[Operation], symbols: SymbolTables) -> set[Value]:
    """The arguments that can be `noalias`: each is the loop's only pointer to one of the caller's allocations."""
    if not all(map(_uses_only_given_pointers, ops)):
        return set()
    bases = {value: _base(value) for value in arguments if _holds_pointers(value.type)}
    fresh = {base for base in bases.values() if _is_allocation(base.op, symbols)}
    if not all(base in fresh or _predates_function(base) for base in bases.values()):
        return set()
    counts = Counter(bases.values())
    pointers = (value for value in bases if isinstance(value.type, llvm.PointerType))
    return {value for value in pointers if bases[value] in fresh and counts[bases[value]] == 1}


def _uses_only_given_pointers(op: Operation) -> bool:
    if isinstance(op, _SHARES_MEMORY):
        return False
    if isinstance(op, llvm.LoadOp | llvm.StoreOp) and (op.ordering != "not_atomic" or "volatile_" in op.attrs):
        return False
    return not (isinstance(op, llvm.IntToPtrOp) or (op.effects and any(_holds_pointers(v.type) for v in op.results)))


def _base(pointer: Value) -> Value:
    for _ in range(_MAX_STEPS):
        if isinstance(pointer.op, llvm.GEPOp):
            pointer = pointer.op.operands[0]
    return pointer


def _is_allocation(op: Operation | None, symbols: SymbolTables) -> bool:
    if isinstance(op, llvm.CallOp) and op.callee in _ALLOCATORS:
        return symbols.require(op, op.callee, llvm.FuncOp).is_declaration
    return isinstance(op, llvm.AllocaOp)


def _predates_function(pointer: Value) -> bool:
    """Whether the pointer is a global or a parameter, and so cannot alias what the function allocates."""
    block = pointer.block
    return isinstance(pointer.op, llvm.AddressOfOp) or (pointer.op is None and block is not None and block.prev is None)
