"""Checks structure, dominance, symbols and each op's own rules, in one walk."""

from __future__ import annotations

from collections.abc import Callable

from lowerdeck.ir.cfg import dominance_scopes
from lowerdeck.ir.diagnostics import CompileError, Note, count
from lowerdeck.ir.operation import Block, Operation, Region, Value, types_of
from lowerdeck.ir.slips import Misplaced, NoTerminator, WrongTypes
from lowerdeck.ir.symbols import SymbolTables, visibility
from lowerdeck.ir.types import spell_types

_TERMINATOR_HINT = "end it with a terminator, such as return, a yield or a branch"


def verify(root: Operation, on_tolerated: Callable[[CompileError], None] | None = None) -> None:
    """Raise a CompileError for the first rule that is broken.

    If given, `on_tolerated` is then called for each op that breaks a rule which only upstream MLIR enforces.
    """
    verifier = _Verifier()
    verifier.op(root)
    for user in verifier.symbol_users:
        user.verify_symbol_uses(verifier.symbols)
    if on_tolerated is not None:
        for op in verifier.with_strict_rules:
            try:
                op.verify_strictly(verifier.symbols)
            except CompileError as error:
                on_tolerated(error)


class _Verifier:
    def __init__(self) -> None:
        self.symbols = SymbolTables()
        self.symbol_users: list[Operation] = []
        self.with_strict_rules: list[Operation] = []
        self.visible: set[Value] = set()

    def op(self, op: Operation) -> None:
        if op.is_registered:
            op.signature.verify(op)
            if op.parents or op.is_symbol:
                _verify_parent(op)
        if op.next is not None and (op.is_terminator or op.successors):
            raise op.error("ends its block, but more ops follow it", notes=[Note("the next op", op.next.loc)])
        op.verify()
        if op.successors and op.is_registered:
            _verify_edges(op)
        if not self.visible.issuperset(op.operands):
            raise _dominance_error(op, next(value for value in op.operands if value not in self.visible))
        if type(op).verify_symbol_uses is not Operation.verify_symbol_uses:
            self.symbol_users.append(op)
        if type(op).verify_strictly is not Operation.verify_strictly:
            self.with_strict_rules.append(op)
        if op.regions:
            self.regions(op)

    def regions(self, op: Operation) -> None:
        outside = self.visible
        if op.is_isolated:
            self.visible = set()
        for region in op.regions:
            self.region(op, region)
        self.visible = outside
        for field in op.signature.regions:
            if field.terminator is not None:
                for region in field.regions(op):
                    _verify_terminators(op, region, field.terminator)
        op.verify_regions()
        if op.is_symbol_table:
            self.symbols.of(op)

    def region(self, owner: Operation, region: Region) -> None:
        blocks = region.blocks
        is_graph = len(blocks) == 1 and owner.has_graph_regions
        if not is_graph:
            for block in blocks:
                _verify_block_end(owner, block)
        unvisited = dict.fromkeys(blocks)
        if not is_graph:
            defined: dict[Block, list[Value]] = {}
            for block, entering in dominance_scopes(region):
                if entering:
                    del unvisited[block]
                    defined[block] = self.block(block)
                else:
                    self.visible.difference_update(defined.pop(block))
        if unvisited:
            # Order means nothing in a graph region or in a block that control never reaches.
            values = [value for block in blocks for value in _defined_in(block)]
            self.visible.update(values)
            for block in unvisited:
                self.block(block)
            self.visible.difference_update(values)
        for last in () if is_graph else (block.terminator for block in blocks):
            if last.is_registered and not last.is_terminator:
                raise last.error(
                    "is the last op of a block that has no terminator",
                    hint=_TERMINATOR_HINT,
                    slip=NoTerminator(owner, region),
                )

    def block(self, block: Block) -> list[Value]:
        defined = list(block.args)
        visible = self.visible
        visible.update(defined)
        op = block.first
        while op is not None:
            self.op(op)
            visible.update(op.results)
            defined += op.results
            op = op.next
        return defined


def _defined_in(block: Block) -> list[Value]:
    return [*block.args, *(result for op in block.ops for result in op.results)]


def _verify_parent(op: Operation) -> None:
    parent = op.parent_op
    if op.parents and (parent is None or parent.name not in op.parents):
        actual = "" if parent is None else f", not in {parent.full_name}"
        raise op.error(f"must be directly inside {' or '.join(op.parents)}{actual}", slip=Misplaced(op))
    if op.is_symbol:
        if visibility(op) not in ("public", "private", "nested"):
            raise op.error("must have the visibility public, private or nested")
        if parent is not None and parent.is_registered and not parent.is_symbol_table:
            raise op.error(f"defines a symbol, so it belongs in a module, not in {parent.full_name}")


def _verify_block_end(owner: Operation, block: Block) -> None:
    last = block.last
    if last is None:
        raise owner.error("has an empty block", hint=_TERMINATOR_HINT)
    for successor in last.successors:
        if successor.parent is not block.parent:
            raise last.error("branches to a block of another region")
        if successor.prev is None:
            raise owner.error("has a branch to its entry block", notes=[Note("the branch is here", last.loc)])


def _verify_terminators(owner: Operation, region: Region, name: str) -> None:
    for block in region.blocks:
        last = block.terminator
        if last.name != name:
            notes = [Note(f"it ends with {last.full_name}", last.loc)]
            raise owner.error(f"has a region that must end with {name}", notes=notes)


def _verify_edges(op: Operation) -> None:
    for index, (block, passed) in enumerate(zip(op.successors, op.successor_operands(), strict=True)):
        if len(passed) != len(block.args):
            raise op.error(f"passes {count(len(passed), 'value')} to successor {index}, which takes {len(block.args)}")
        if types_of(passed) != block.arg_types:
            given, taken = spell_types(types_of(passed)), spell_types(block.arg_types)
            raise op.error(
                f"passes ({given}) to successor {index}, which takes ({taken})",
                slip=WrongTypes(passed, block.arg_types),
            )


def _dominance_error(user: Operation, value: Value) -> CompileError:
    name = value.name or f"operand {user.operands.index(value)}"
    block = value.block
    definition = value.op or (block and block.first)
    notes = (
        [Note("it is defined here" if value.op else "it is an argument of this block", definition.loc)]
        if definition
        else []
    )
    owner = None if block is None else block.parent_op
    ancestors = list(user.ancestors())
    if owner in ancestors:
        for ancestor in ancestors[: ancestors.index(owner)]:
            if ancestor.is_isolated:
                message = f"uses {name}, which is defined outside the enclosing {ancestor.full_name}"
                return user.error(message, code="dominance", hint="pass it in as an argument", notes=notes)
    hint = "define it on every path to this op, or pass it along as a block argument or a result"
    return user.error(f"uses {name}, whose definition does not dominate it", code="dominance", hint=hint, notes=notes)
