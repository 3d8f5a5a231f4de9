"""What callers may assume of functions, and what each use does to a tensor."""

from __future__ import annotations

from dataclasses import dataclass, field

from lowerdeck.dialects import bufferization, func
from lowerdeck.dialects.function_like import FunctionLike, ReturnLike
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.attributes import FALSE, TRUE, StringAttr
from lowerdeck.ir.interfaces import CallLike, LoopLike
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.layouts import StridedLayout
from lowerdeck.ir.operation import Effect, Operation, Use
from lowerdeck.ir.symbols import SymbolTables, visibility
from lowerdeck.ir.types import FunctionType, MemRefType, TensorType
from lowerdeck.passes.bufferize.layouts import Layouts
from lowerdeck.passes.bufferize.patterns import has_buffer_form
from lowerdeck.passes.bufferize.plan import Contract, Returned


@dataclass
class Setting:
    """The options of one run, and the function contracts that are known so far."""

    symbols: SymbolTables = field(default_factory=SymbolTables)
    layouts: Layouts = field(default_factory=Layouts)
    crosses_functions: bool = True
    writes_public_arguments: bool = True
    dialects: tuple[str, ...] = ()
    contracts: dict[Operation | None, Contract] = field(default_factory=dict)

    def is_known(self, op: Operation) -> bool:
        """Whether the op is bufferized. Any other keeps its tensors."""
        if self.dialects and op.dialect not in self.dialects:
            return False
        if isinstance(op, CallLike | ReturnLike):
            return self.crosses_functions and isinstance(op, func.CallOp | func.CallIndirectOp | func.ReturnOp)
        return has_buffer_form(op)

    def converts(self, function: FunctionLike) -> bool:
        """Whether the function's signature is bufferized."""
        return self.crosses_functions and isinstance(function, func.FuncOp) and "func" in (self.dialects or ("func",))

    def callee(self, call: Operation) -> tuple[Contract, int]:
        """The callee's contract, and the position of the first argument among the operands."""
        if isinstance(call, func.CallOp):
            return self.contracts[self.symbols.lookup(call, call.callee)], 0
        return self.fixed_contract(FunctionType(call.operand_types[1:], call.result_types)), 1

    def effect_of(self, use: Use) -> Effect:
        op = use.op
        if isinstance(op, ReturnLike) or not self.is_known(op):
            return Effect.READ
        if isinstance(op, CallLike):
            contract, first = self.callee(op)
            read = Effect.READ if use.position - first in contract.reads else Effect.NONE
            return read | Effect.WRITE if use.position - first in contract.writes else read
        if isinstance(op, LoopLike):
            return Effect.READ | Effect.WRITE if op.is_parallel else Effect.NONE
        return use.effect

    def fixed_contract(self, type: FunctionType) -> Contract:
        """The contract for calls made before the function is analysed: it reads its tensors and returns new ones."""
        converted = self.layouts.at_boundary(type)
        assert isinstance(converted, FunctionType)
        results = {position: Returned(group=position) for position in tensor_positions(type.results)}
        return Contract(converted, set(tensor_positions(type.inputs)), set(), results)

    def declared_contract(self, function: FunctionLike) -> Contract:
        """A function with no body reads and writes its tensors, unless `bufferization.access` says otherwise."""
        contract = self.fixed_contract(function.type)
        contract.type = FunctionType(self.parameter_types(function), contract.type.results)
        for position in tensor_positions(function.type.inputs):
            access = _parameter_attr(function, position, bufferization.ACCESS)
            modes = access.value.split("-") if isinstance(access, StringAttr) else ["read", "write"]
            if "read" not in modes:
                contract.reads.discard(position)
            if "write" in modes:
                contract.writes.add(position)
        return contract

    def parameter_types(self, function: FunctionLike) -> tuple[Type, ...]:
        types = list(map(self.layouts.at_boundary, function.type.inputs))
        for position in tensor_positions(function.type.inputs):
            layout, type = _parameter_attr(function, position, bufferization.BUFFER_LAYOUT), types[position]
            if layout is None or not isinstance(type, MemRefType):
                continue
            rank = layout.dims if isinstance(layout, AffineMap) else len(getattr(layout, "strides", ()))
            chosen = (
                MemRefType(type.shape, type.element, layout, type.space)
                if isinstance(layout, AffineMap | StridedLayout)
                else None
            )
            if chosen is None or rank != type.rank or chosen.strided is None:
                message = f"needs a strided layout of rank {type.rank} as the buffer_layout of argument {position}"
                raise function.error(message, code="unsupported")
            types[position] = chosen
        return tuple(types)

    def why_read_only(self, function: FunctionLike, position: int) -> str | None:
        """Why a parameter is read-only, as text that completes "because it ..."."""
        writable = _parameter_attr(function, position, bufferization.WRITABLE)
        if writable is FALSE:
            return "is an argument with bufferization.writable = false"
        if writable is not TRUE and not self.writes_public_arguments and visibility(function) == "public":
            return "is an argument of a public function"
        return None


def tensor_positions(types: tuple[Type, ...]) -> list[int]:
    return [position for position, type in enumerate(types) if isinstance(type, TensorType)]


def _parameter_attr(function: FunctionLike, position: int, key: str) -> Attribute | None:
    return None if function.arg_attrs is None else function.arg_attrs[position].mapping.get(key)
