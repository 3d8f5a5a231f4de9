"""The kernels whose block has one shape throughout a program. Their thread loops get constant bounds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from lowerdeck.codegen.devices import DeviceModule
from lowerdeck.codegen.launches import Launch
from lowerdeck.dialects import llvm
from lowerdeck.dialects.gpu.launches import LaunchFuncOp
from lowerdeck.ir.operation import Operation


def block_shapes(host: Operation, modules: Sequence[DeviceModule]) -> dict[str, dict[str, Sequence[int]]]:
    """By the module's code, which is all that the runtime knows it by, and then by the kernel's name."""
    launched: dict[str, dict[str, set[tuple[int, ...]]]] = defaultdict(lambda: defaultdict(set))
    ops = host.walk()
    if not any(isinstance(op, llvm.FuncOp) and op.sym_name == "mgpuModuleGetFunction" for op in ops):
        codes = defaultdict(list)
        for module in modules:
            codes[module.name].append(module.code)
        for op in (op for op in ops if isinstance(op, LaunchFuncOp)):
            for code in codes[op.kernel.root]:
                launched[code][op.kernel.nested[0]].add(tuple(size.constant_int or 0 for size in op.sizes[3:]))
    return {module.code: _settled(launched[module.code]) for module in modules}


def _settled(launched: dict[str, set[tuple[int, ...]]]) -> dict[str, Sequence[int]]:
    only = {name: min(shapes) for name, shapes in launched.items() if len(shapes) == 1}
    return {name: shape for name, shape in only.items() if not Launch((1, 1, 1), shape, 0).problem()}
