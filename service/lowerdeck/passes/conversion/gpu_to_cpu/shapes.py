"""Finds the kernels that are always launched with the same block shape. Their thread loops get constant bounds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from lowerdeck.codegen.devices import DeviceModule
from lowerdeck.codegen.launches import Launch
from lowerdeck.dialects import llvm
from lowerdeck.dialects.gpu.launches import LaunchFuncOp
from lowerdeck.ir.operation import Operation


def block_shapes(host: Operation, modules: Sequence[DeviceModule]) -> list[dict[str, Sequence[int]]]:
    """For each module, the block shape of each such kernel by its name.

    The runtime cannot tell apart modules with the same PTX, so their launches are pooled. A program that looks kernels
    up through the runtime may launch them with any shape.
    """
    launched: dict[str, dict[str, set[tuple[int, ...]]]] = defaultdict(lambda: defaultdict(set))
    ops = host.walk()
    if not any(isinstance(op, llvm.FuncOp) and op.sym_name == "mgpuModuleGetFunction" for op in ops):
        codes = defaultdict(list)
        for module in modules:
            codes[module.name].append(module.code or module.name)
        for op in (op for op in ops if isinstance(op, LaunchFuncOp)):
            for code in codes[op.kernel.root]:
                launched[code][op.kernel.nested[0]].add(tuple(size.constant_int or 0 for size in op.sizes[3:]))
    return [_constant_shapes(launched[module.code or module.name]) for module in modules]


def _constant_shapes(launched: dict[str, set[tuple[int, ...]]]) -> dict[str, Sequence[int]]:
    only = {name: min(shapes) for name, shapes in launched.items() if len(shapes) == 1}
    return {name: shape for name, shape in only.items() if not Launch((1, 1, 1), shape, 0).problem()}
