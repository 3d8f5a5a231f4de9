"""Finds the vectors that move to tensor cores with a contraction, and the matrix that each one is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.dialects import arith, scf, vector
from lowerdeck.dialects.gpu.matrices import SI8, UI8
from lowerdeck.dialects.nvvm.fragments import Shape
from lowerdeck.dialects.vector.transfers import Transfer
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.types import F32, I8, MemRefType, VectorType, scalar_of

EXTENSIONS = (arith.ExtFOp, arith.ExtSIOp, arith.ExtUIOp)


class Unfit(Exception):
    def __init__(self, op: Operation, reason: str) -> None:
        self.op, self.reason = op, reason


class Form(NamedTuple):
    """A vector is the matrix `role` of a product of this shape, or with `is_flipped` its transpose."""

    shape: Shape
    role: str
    element: Type
    is_flipped: bool = False

    @property
    def flipped(self) -> Form:
        return self._replace(is_flipped=not self.is_flipped)

    def dims(self, op: Transfer) -> list[int | None]:
        """The memref's dimensions that the matrix's rows and its columns are numbered along."""
        return op.memref_dims[:: -1 if self.is_flipped else 1]


class Target(ABC):
    """Checks and builds the ops of one dialect. A check raises Unfit."""

    @abstractmethod
    def check_product(self, op: Operation, a: Form, b: Form, c: Form) -> None: ...

    @abstractmethod
    def check_transfer(self, op: Transfer, form: Form) -> None: ...

    @abstractmethod
    def check_elementwise(self, op: Operation) -> None: ...

    @abstractmethod
    def type_of(self, form: Form) -> Type: ...

    @abstractmethod
    def splat(self, builder: Builder, scalar: Value, form: Form) -> Value: ...

    @abstractmethod
    def load(self, builder: Builder, op: vector.TransferReadOp, form: Form) -> Value: ...

    @abstractmethod
    def store(self, builder: Builder, op: vector.TransferWriteOp, matrix: Value, form: Form) -> None: ...

    @abstractmethod
    def multiply(self, builder: Builder, a: Value, b: Value, c: Value, shape: Shape) -> Value: ...

    @abstractmethod
    def elementwise(self, builder: Builder, op: Operation, operands: Sequence[Value], form: Form) -> Value: ...


def is_transposition(op: Operation | None) -> bool:
    return isinstance(op, vector.TransposeOp) and tuple(op.permutation) == (1, 0)


def source_of(value: Value, form: Form) -> tuple[Operation, Form] | None:
    """The read or the splat that a vector is a view of. It is made again for each form, and may keep other users."""
    while (op := value.op) is not None and (is_transposition(op) or (form.role != "c" and isinstance(op, EXTENSIONS))):
        if isinstance(op, EXTENSIONS) and scalar_of(value.type) is form.element:
            return None
        value, form = op.operands[0], form.flipped if is_transposition(op) else form
    is_splat = isinstance(value.constant, DenseElementsAttr) and value.constant.is_splat
    is_broadcast = isinstance(op, vector.BroadcastOp) and not isinstance(op.source.type, VectorType)
    return (op, form) if op and (is_splat or is_broadcast or isinstance(op, vector.TransferReadOp)) else None


def _element(factor: Value) -> Type:
    """Tensor cores extend their multiplicands themselves."""
    while factor.op is not None and is_transposition(factor.op):
        factor = factor.op.operands[0]
    narrow = scalar_of((factor.op.operands[0] if isinstance(factor.op, EXTENSIONS) else factor).type)
    if isinstance(factor.op, arith.ExtUIOp):
        return UI8 if narrow is I8 else scalar_of(factor.type)
    return SI8 if narrow is I8 else narrow


def matrices_of(op: vector.ContractOp) -> list[tuple[Value, Form]]:
    """A, B and C."""
    lhs, rhs, acc = op.operand_dims
    depth = {*lhs} & {*rhs}
    if (
        op.kind != "add"
        or op.is_masked
        or any(len(dims) != 2 for dims in (lhs, rhs, acc))
        or depth & {*acc}
        or not depth
    ):
        raise Unfit(op, "is no plain product of two matrices")
    (a, a_dims), (b, b_dims) = [(op.lhs, lhs), (op.rhs, rhs)][:: 1 if acc[0] in lhs else -1]
    sizes = op.mask_shape()
    shape = Shape(sizes[acc[0]], sizes[acc[1]], sizes[min(depth)])
    return [
        (a, Form(shape, "a", _element(a), a_dims[0] != acc[0])),
        (b, Form(shape, "b", _element(b), b_dims[1] != acc[1])),
        (op.acc, Form(shape, "c", scalar_of(op.acc.type))),
    ]


class Plan:
    """The ops that move with one contraction, and the form of each vector between them."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.forms: dict[Value, Form] = {}
        self.ops: set[Operation] = set()
        self._pending: list[tuple[Value, Form]] = []

    def grow(self, start: vector.ContractOp) -> None:
        """Raises Unfit."""
        self._product(start)
        while self._pending:
            value, form = self._pending.pop()
            owner = value.op or (None if value.block is None else value.block.parent_op)
            assert owner is not None
            if source := source_of(value, form):
                self._check_source(*source)
            elif value not in self.forms:
                self.forms[value] = form
                for op in (owner, *value.uses):
                    self._add(op, value, form)
            elif self.forms[value] != form:
                raise Unfit(owner, "gives a vector that is needed in two different layouts")

    def _check_source(self, op: Operation, form: Form) -> None:
        if isinstance(op, Transfer):
            self._check_transfer(op, form)
        elif form.element in (SI8, UI8):
            raise Unfit(op, "is a splat of bytes, and those can only be read from memory")
        if scalar_of(op.results[0].type) is not (I8 if form.element in (SI8, UI8) else form.element):
            raise Unfit(op, "is extended more than once")

    def _check_transfer(self, op: Transfer, form: Form) -> None:
        if not isinstance(op.base_type, MemRefType) or op.base_type.element is not op.vector_type.element:
            raise Unfit(op, "does not access a memref of its own element type")
        if op.is_masked or not all(op.in_bounds) or any(isinstance(type, VectorType) for type in op.operand_types[1:]):
            raise Unfit(op, "has a mask, or is not in_bounds")
        self._target.check_transfer(op, form)

    def _product(self, op: vector.ContractOp) -> None:
        if op in self.ops:
            return
        self.ops.add(op)
        matrices = matrices_of(op)
        a, b, c = (form for _, form in matrices)
        if a.element is F32:
            raise Unfit(op, "multiplies f32, which tensor cores would cut to TF32")
        self._target.check_product(op, a, b, c)
        self._pending += [*matrices, (op.result, c)]

    def _add(self, op: Operation, value: Value, form: Form) -> None:
        """`value` is an operand or a result of the op, or an argument of its region."""
        loop = op.parent_op if isinstance(op, scf.YieldOp) else op
        if isinstance(op, vector.ContractOp):
            self._product(op)
        elif form.element in (SI8, UI8) and not isinstance(loop, scf.ForOp):
            raise Unfit(op, "computes with the bytes that are multiplied")
        elif isinstance(loop, scf.ForOp):
            carried = zip(
                loop.init_args, loop.body.entry.args[1:], loop.body.entry.terminator.operands, loop.results, strict=True
            )
            self._pending += [(each, form) for channel in carried if value in channel for each in channel]
            self.ops.update((loop, loop.body.entry.terminator))
        elif isinstance(op, vector.TransferWriteOp) and form.role == "c" and value is op.value:
            self._check_transfer(op, form)
        elif is_transposition(op):
            self._pending += [(each, form.flipped) for each in (*op.operands, *op.results) if each is not value]
        else:
            self._target.check_elementwise(op)
            if form.role != "c" and {*op.operand_types} != {*op.result_types}:
                raise Unfit(op, "converts a multiplicand that does not come straight from memory")
            self._pending += [
                (each, form._replace(element=scalar_of(each.type))) for each in (*op.operands, *op.results)
            ]
        self.ops.add(op)
