"""The region of an llvm.mlir.global, as one constant expression."""

from __future__ import annotations

import copy

from lowerdeck.codegen.instructions import gep_flags, gep_operands
from lowerdeck.codegen.spelling import member_types
from lowerdeck.codegen.writer import Writer
from lowerdeck.dialects import llvm
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Region, Value
from lowerdeck.ir.types import VectorType

_CASTS = (llvm.TruncOp, llvm.PtrToIntOp, llvm.IntToPtrOp, llvm.BitcastOp, llvm.AddrSpaceCastOp)
_BINARY = (llvm.AddOp, llvm.SubOp, llvm.XOrOp)
_FILLERS = ("zeroinitializer", "undef", "poison")

# A spelled constant, or an aggregate that is being filled.
Tree = str | list["Tree"]


def spell_initializer(region: Region, w: Writer) -> str:
    return _Evaluator(w).evaluate(region)


class _Evaluator:
    def __init__(self, writer: Writer) -> None:
        self.w = writer
        self.trees: dict[Value, Tree] = {}

    def evaluate(self, region: Region) -> str:
        *ops, end = region.entry.ops
        for op in ops:
            self.w.loc = op.loc
            tree = self._tree(op)
            self.trees[op.results[0]] = tree
            if isinstance(tree, str):
                self.w.names[op.results[0]] = tree
        return self._spell(self.trees[end.operands[0]], end.operands[0].type)

    def _tree(self, op: Operation) -> Tree:
        w = self.w
        if isinstance(op, llvm.ConstantOp):
            return w.constants.spell(op.value, op.result.type)
        if isinstance(op, llvm.ZeroOp | llvm.UndefOp | llvm.PoisonOp):
            return w.constants.placeholder(op.name.rpartition(".")[2], op.result.type)
        if isinstance(op, llvm.AddressOfOp):
            return w.symbol(op.global_name)
        if isinstance(op, llvm.InsertValueOp):
            return self._insert(op, op.position)
        if isinstance(op, llvm.InsertElementOp) and op.position.constant_int is not None:
            return self._insert(op, (op.position.constant_int,))
        if isinstance(op, (llvm.GEPOp, *_CASTS, *_BINARY)) and all(value in w.names for value in op.operands):
            w.constants.expand(sum(len(w.names[value]) for value in op.operands) // 16)
            if isinstance(op, llvm.GEPOp):
                return f"getelementptr{gep_flags(op)} ({gep_operands(op, w)})"
            target = f" to {w.types[op.results[0].type]}" if isinstance(op, _CASTS) else ""
            return f"{op.name[5:]} ({w.all_typed(op.operands)}{target})"
        hint = "use constants, addresses, casts and llvm.insertvalue, or set the global in a function"
        raise op.error("cannot be part of a global's constant value", code="unsupported", hint=hint)

    def _insert(self, op: Operation, position: tuple[int, ...]) -> Tree:
        container, member = op.operands[:2]
        holder: list[Tree] = [self._own(container)]
        parent, index, type = holder, 0, container.type
        for step in position:
            node = parent[index]
            if isinstance(node, str):
                if node not in _FILLERS:
                    hint = "start from llvm.mlir.undef or llvm.mlir.zero"
                    raise op.error("cannot change a part of a dense constant", code="unsupported", hint=hint)
                self.w.constants.expand(getattr(type, "size", 0))
                node = parent[index] = [node] * len(member_types(type))
            if not 0 <= step < len(node):
                raise op.error(f"finds no lane {step} in {type}")
            parent, index = node, step
            type = type.element if isinstance(type, llvm.ArrayType | VectorType) else member_types(type)[step]
        parent[index] = self._own(member)
        return holder[0]

    def _own(self, value: Value) -> Tree:
        """A tree that may be changed in place. A chain of insertions thus copies nothing."""
        tree = self.trees[value]
        if len(value.operand_uses()) == 1:
            return tree
        self.w.constants.expand(_weight(tree))
        return copy.deepcopy(tree)

    def _spell(self, tree: Tree, type: Type) -> str:
        if isinstance(tree, str):
            return tree
        members = zip(tree, member_types(type), strict=True)
        return self.w.constants.aggregate(type, [self._spell(*member) for member in members])


def _weight(tree: Tree) -> int:
    return 1 + len(tree) // 16 if isinstance(tree, str) else sum(map(_weight, tree))
