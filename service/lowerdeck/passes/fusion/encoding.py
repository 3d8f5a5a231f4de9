"""A kernel as a `fused.kernel` op, and back."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import fused
from lowerdeck.dialects.mixed import split_mixed
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.operation import Region, Value
from lowerdeck.ir.types import TensorType
from lowerdeck.passes.fusion.nests import Access, Kernel, Linear, Loop, Nest


def encode(builder: Builder, kernel: Kernel, destinations: Sequence[Value]) -> fused.KernelOp:
    """Uses the stages' bodies up. There is a destination for each of the kernel's outputs."""
    inputs, outputs = kernel.inputs, kernel.outputs
    temporaries = [array for array in kernel.written if array not in outputs]
    numbers = {array: number for number, array in enumerate((*inputs, *outputs, *temporaries))}
    sizes = [loop.size for loop in kernel.rows]
    loops, arrays, maps = [], [], []
    for stage in kernel.stages:
        own, accesses = kernel.own_loops(stage), stage.reads | stage.writes
        dims = {loop: position for position, loop in enumerate((*kernel.rows, *own))}
        in_row = {loop: dims[loop] for loop in own}
        sizes += [loop.size for loop in own]
        loops.append((len(own) - len(stage.reductions), len(stage.reductions)))
        arrays.append([fused.POSITION if array is None else numbers[array] for array, _ in accesses.values()])
        maps.append(
            [
                AffineMap(len(dims), 0, tuple([each.to_expr(in_row if array in temporaries else dims) for each in at]))
                for array, at in accesses.values()
            ]
        )
        stage.body.args = list(accesses)
    static, dynamic = split_mixed(sizes)
    return builder.build(
        fused.KernelOp,
        inputs=inputs,
        outputs=list(destinations),
        sizes=dynamic,
        static_sizes=static,
        rows=len(kernel.rows),
        loops=loops,
        arrays=arrays,
        maps=maps,
        relaxed=kernel.is_relaxed,
        tensors=[each.type for each in destinations if isinstance(each.type, TensorType)],
        stages=[Region(stage.body) for stage in kernel.stages],
    )


def decode(op: fused.KernelOp, operands: Sequence[Value]) -> Kernel:
    """Shares the op's bodies. `operands` stand for the op's own, and must be distinct values.

    A temporary is a new value of its element type. Its subscripts have no row's loop, since it holds one row.
    """
    count = len(op.inputs) + len(op.outputs)
    known: dict[int, Value | None] = {fused.POSITION: None, **dict(enumerate(operands[:count]))}
    dynamic = iter(operands[count:])
    sizes = iter([size if isinstance(size, int) else next(dynamic) for size in op.mixed_sizes])
    kernel = Kernel([Loop(next(sizes)) for _ in range(op.rows)], [], op.relaxed)
    for region, (parallel, reductions), arrays, maps in zip(op.stages, op.loops, op.arrays, op.maps, strict=True):
        loops = kernel.rows + [Loop(next(sizes), number >= parallel) for number in range(parallel + reductions)]
        dims, body = [Linear({loop: 1}) for loop in loops], region.entry
        accesses = [
            (
                argument,
                Access(
                    known.setdefault(array, Value(argument.type)),
                    tuple(Linear.of_expr(expr, dims) for expr in map.results),
                ),
            )
            for argument, array, map in zip(body.args, arrays, maps, strict=True)
        ]
        written = len(body.terminator.operands)
        kernel.stages.append(
            Nest(body.terminator.loc, loops, body, dict(accesses[:-written]), dict(accesses[-written:]))
        )
    return kernel
