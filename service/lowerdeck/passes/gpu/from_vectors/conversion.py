"""The pass, and the rewriting of a plan."""

from __future__ import annotations

from lowerdeck.dialects import arith, scf, vector
from lowerdeck.dialects.vector.transfers import Transfer
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import VectorType, scalar_of
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.gpu.from_vectors.planning import (
    Form,
    Plan,
    Target,
    Unfit,
    is_transposition,
    matrices_of,
    source_of,
)
from lowerdeck.passes.gpu.from_vectors.targets import Fragments, Subgroups


class ConvertVectorToGPU(Pass, name="convert-vector-to-gpu"):
    """Moves each vector.contract that a warp runs, with the vectors around it, onto tensor cores."""

    use_nvgpu: bool = option(default=False, help="make nvgpu ops, and not gpu.subgroup_mma ops")

    def run(self, root: Operation, context: Context) -> None:
        target, ops = Fragments() if self.use_nvgpu else Subgroups(), root.walk()
        rewriter, seen = _Rewriter(target), set[Operation]()
        for op in ops:
            if isinstance(op, vector.ContractOp) and op not in seen:
                plan = Plan(target)
                try:
                    plan.grow(op)
                    rewriter.take(plan)
                except Unfit as unfit:
                    message = f"this product stays as vectors: {unfit.op.name} {unfit.reason}"
                    notes = [] if unfit.op is op else [Note("this one", unfit.op.loc)]
                    context.remark("not_on_tensor_cores", message, op.loc, notes)
                seen |= plan.ops
        rewriter.rewrite(ops)


class _Rewriter:
    """Builds each matrix beside its vector. Only a loop is changed in place."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._forms: dict[Value, Form] = {}
        self._ops: set[Operation] = set()
        self._matrices: dict[tuple[Value, Form], Value] = {}
        self._factors: dict[Operation, list[tuple[Value, Form]]] = {}

    def take(self, plan: Plan) -> None:
        self._forms |= plan.forms
        self._ops |= plan.ops
        self._factors |= {op: matrices_of(op) for op in plan.ops if isinstance(op, vector.ContractOp)}

    def rewrite(self, ops: list[Operation]) -> None:
        moved = [op for op in ops if op in self._ops]
        for value, form in self._forms.items():
            if value.op is None or isinstance(value.op, scf.ForOp):
                self._matrices[value, form], value.type = value, self._target.type_of(form)
        sources = {value for op in moved for value in op.operands}
        for op in moved:
            if isinstance(op, scf.ForOp | scf.YieldOp):
                self._carry(op)
            elif isinstance(op, vector.TransferWriteOp):
                form = self._forms[op.value]
                self._target.store(Builder.ahead_of(op), op, self._matrix(op.value, form), form)
            else:
                self._matrix(op.results[0], self._forms[op.results[0]])
        replaced = [op for op in moved if not isinstance(op, scf.ForOp | scf.YieldOp)]
        for op in replaced:
            op.set_operands(())
        for op in replaced:
            op.erase()
        for value in sources - self._forms.keys():
            _erase_if_unused(value)

    def _carry(self, op: Operation) -> None:
        loop = op if isinstance(op, scf.ForOp) else op.parent_op
        assert loop is not None
        operands = list(op.operands)
        for position, result in enumerate(loop.results, len(operands) - len(loop.results)):
            if result in self._forms:
                operands[position] = self._matrix(operands[position], self._forms[result])
        op.set_operands(operands)

    def _matrix(self, value: Value, form: Form) -> Value:
        if (value, form) not in self._matrices:
            op, form_there = source_of(value, form) or (value.op, form)
            assert op is not None
            key = op.results[0], form_there
            if key not in self._matrices:
                self._matrices[key] = self._build(op, form_there)
            self._matrices[value, form] = self._matrices[key]
        return self._matrices[value, form]

    def _build(self, op: Operation, form: Form) -> Value:
        target, builder, constant = self._target, Builder.ahead_of(op), op.results[0].constant
        if isinstance(op, vector.TransferReadOp):
            return target.load(builder, op, form)
        if isinstance(op, vector.BroadcastOp):
            return target.splat(builder, op.source, form)
        if isinstance(constant, DenseElementsAttr):
            return target.splat(
                builder, builder.value(arith.ConstantOp, (), form.element, {"value": constant.at(0)}), form
            )
        if isinstance(op, vector.ContractOp):
            a, b, c = (self._matrix(*factor) for factor in self._factors[op])
            return target.multiply(builder, a, b, c, form.shape)
        if is_transposition(op):
            return self._matrix(op.operands[0], form.flipped)
        forms = (self._forms.get(each) or form._replace(element=scalar_of(each.type)) for each in op.operands)
        return target.elementwise(builder, op, list(map(self._matrix, op.operands, forms)), form)


def _erase_if_unused(value: Value) -> None:
    """A source, and the ops that it is seen through."""
    while (
        (op := value.op) is not None and op.parent is not None and not value.uses and isinstance(value.type, VectorType)
    ):
        operands = op.operands
        op.erase()
        if not operands or isinstance(op, Transfer):
            return
        value = operands[0]
