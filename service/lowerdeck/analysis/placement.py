"""Whether an op runs on the host or on a device."""

from __future__ import annotations

from lowerdeck.dialects import func, gpu
from lowerdeck.ir.interfaces import LoopLike
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import SymbolTables


def _holds_device_code(op: Operation) -> bool:
    return isinstance(op, gpu.ModuleOp | gpu.LaunchOp) or (isinstance(op, LoopLike) and "mapping" in op.attrs)


def is_on_device(op: Operation) -> bool:
    return any(map(_holds_device_code, op.ancestors()))


def is_on_host(op: Operation) -> bool:
    """Whether the op is in a func.func, and neither in a kernel nor in a loop that is mapped to processors."""
    around = [op, *op.ancestors()]
    if any(map(_holds_device_code, around)):
        return False
    return isinstance(next((up for up in around if up.is_isolated), None), func.FuncOp)


def device_code(root: Operation, symbols: SymbolTables) -> set[Operation]:
    """The ops that a device may run, with those of the functions that it calls. They keep their plain loops."""
    pending = list(filter(_holds_device_code, root.walk()))
    found: set[Operation] = set()
    while pending:
        ops = [op for op in pending.pop().walk() if op not in found]
        found.update(ops)
        callees = (symbols.lookup(op, op.callee) for op in ops if isinstance(op, func.CallOp))
        pending += [callee for callee in dict.fromkeys(callees) if callee is not None and callee not in found]
    return found
