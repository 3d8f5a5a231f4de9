"""Constants on the device. They are uploaded when the first is needed, and stay for the rest of the process."""

from __future__ import annotations

from lowerdeck.dialects import arith, func, memref, scf
from lowerdeck.ir.attributes import UNIT
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import SymbolTable
from lowerdeck.ir.types import I32, MemRefType, TensorType
from lowerdeck.passes.kernels.sharing import define_function
from lowerdeck.passes.offload.memory import device_twin, transfer


class DeviceConstants:
    """Those of one module. Each has a global, which holds its memref on the device."""

    def __init__(self, table: SymbolTable, loc: Location) -> None:
        self._table = table
        self._slots: dict[str, memref.GlobalOp] = {}
        self._callers: set[Operation] = set()
        self._upload = define_function(table, "__upload_constants", loc, ())
        builder = Builder.ahead_of(self._upload.body.entry.terminator)
        never = DenseElementsAttr.from_array(TensorType((), I32), 0)
        flag = _get(builder, self._variable("__constants_uploaded", I32, never))
        is_due = arith.compare(
            builder, "eq", builder.value(memref.LoadOp, (flag,), I32), arith.constant(builder, 0, I32)
        )
        builder.move_to(builder.insert(scf.IfOp.on(loc, is_due, has_else=False)).then_region.entry)
        builder.insert(memref.StoreOp(loc, (arith.constant(builder, 1, I32), flag)))
        self._end = builder.insert(scf.YieldOp(loc))

    def _variable(self, stem: str, element: Type, value: Attribute) -> memref.GlobalOp:
        fields = {"sym_visibility": "private", "type": MemRefType((), element), "initial_value": value}
        return self._table.add(
            memref.GlobalOp.build(self._upload.loc, sym_name=self._table.unused_name(stem), **fields)
        )

    def load(self, op: memref.GetGlobalOp) -> Value:
        """The device's copy of what the op gets."""
        if op.global_name not in self._slots:
            slot = self._slots[op.global_name] = self._variable(f"{op.global_name}_on_device", op.result.type, UNIT)
            builder = Builder.ahead_of(self._end)
            builder.loc = op.loc
            source = builder.build(memref.GetGlobalOp, global_name=op.global_name, result=op.result.type).result
            transfer(builder, source, copy := device_twin(builder, source))
            builder.insert(memref.StoreOp(op.loc, (copy, _get(builder, slot))))
        function = op.enclosing(func.FuncOp)
        assert function is not None
        if function not in self._callers:
            self._callers.add(function)
            start = Builder(function.loc, function.body.entry, function.body.entry.first)
            start.build(func.CallOp, callee=self._upload.sym_name, arguments=[], outputs=[])
        builder = Builder.ahead_of(op)
        return builder.value(memref.LoadOp, (_get(builder, self._slots[op.global_name]),), op.result.type)


def _get(builder: Builder, variable: memref.GlobalOp) -> Value:
    return builder.build(memref.GetGlobalOp, global_name=variable.sym_name, result=variable.type).result
