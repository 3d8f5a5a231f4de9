"""Writes the function that launches a kernel: `void launch(ptr parameters, i32 grid[3], i32 block[3])`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from lowerdeck.dialects import llvm
from lowerdeck.dialects.branches import Edge
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I32, I64
from lowerdeck.passes.conversion.gpu_to_cpu.block_memory import allocate_block_memory
from lowerdeck.passes.conversion.gpu_to_cpu.calls import passed_by_value
from lowerdeck.passes.conversion.gpu_to_cpu.phases import Point, Step
from lowerdeck.passes.conversion.gpu_to_cpu.primitives import (
    BLOCK,
    BLOCK_SIZE,
    GRID_SIZE,
    IDS,
    LINEAR,
    NO_WRAP,
    THREAD,
    CpuEmitter,
)

Shape = Sequence[int]


class Grid:
    """`variables` has a global for each id that is read outside the step. `block` is the block shape, if constant."""

    def __init__(
        self, kernel: llvm.FuncOp, step: Step, block: Shape | None, variables: Mapping[str, str], e: CpuEmitter
    ):
        self._kernel, self._step, self._block, self._variables, self._e = kernel, step, block, variables, e
        self._uniforms = step.function.function_type.inputs[1]
        self._ids: dict[str, Value] = {}
        e.loc = kernel.loc

    def write_launch(self, stem: str) -> llvm.FuncOp:
        e = self._e
        resume = None if self._step.in_lockstep else self._write_resume()
        launch = e.function(stem, [llvm.PTR, *[I32] * 6])
        parameters, *sizes = e.block.args
        self._set_sizes(sizes)
        arguments = self._load_arguments(parameters)
        with e.loops(sizes[:3]) as block:
            self._set(BLOCK, block)
            if resume is None:
                self._run_in_lockstep(arguments)
            else:
                e.support("run_block", [e.address_of(resume.sym_name), parameters, self._threads(), *block])
        e.finish()
        return launch

    def write_task(self, stem: str, state: Sequence[llvm.GlobalOp]) -> llvm.FuncOp:
        """`void task(ptr launch, i64 number)` runs a box of blocks. The step has a parameter for each of `state`.

        The record is `_Slabs` in runtime/child/cpu_device.py.
        """
        e = self._e
        function = e.function(stem, [llvm.PTR, I64])
        record, number = e.block.args[0], e.value(llvm.TruncOp, e.block.args[1:], I32)
        memory = allocate_block_memory(state, e)
        words = [e.load(e.gep(e.gep(record, llvm.PTR, 1), I32, at), I32) for at in range(12)]
        self._set_sizes(words[:6])
        starts = [e.like(llvm.MulOp, stride, number) for stride in words[6:9]]
        counts = [
            e.intrinsic("umin", (most, e.like(llvm.SubOp, size, start)), I32)
            for most, size, start in zip(words[9:], words[:3], starts, strict=True)
        ]
        arguments = self._load_arguments(e.load(record, llvm.PTR))
        with e.loops(counts) as steps:
            self._set(BLOCK, [e.value(llvm.AddOp, pair, I32, NO_WRAP) for pair in zip(starts, steps, strict=True)])
            self._run_in_lockstep([*arguments, *memory])
        e.finish()
        return function

    def _set_sizes(self, sizes: Sequence[Value]) -> None:
        self._set(GRID_SIZE, sizes[:3])
        self._set(BLOCK_SIZE, sizes[3:] if self._block is None else [self._e.i32(size) for size in self._block])

    def _run_in_lockstep(self, arguments: Sequence[Value]) -> None:
        """One loop nest over the threads for each phase."""
        e = self._e
        numbers = [Point.START, *(point.number for point in self._step.points)]
        phases = {number: e.add_block() for number in numbers + [Point.UNGUARDED] * self._step.has_guards}
        dispatch, done = e.add_block(I32, self._uniforms), e.add_block()
        point, uniforms = dispatch.args
        nothing = e.value(llvm.ZeroOp, (), self._uniforms)
        e.jump(dispatch, self._probe(nothing, arguments) if self._step.has_guards else e.i32(Point.START), nothing)
        dispatch.insert(llvm.SwitchOp.on(e.loc, point, Edge(done), [(n, Edge(block)) for n, block in phases.items()]))
        for number, block in phases.items():
            e.move_to(block)
            with self._each_thread():
                after = self._take_step(e.i32(number), uniforms, arguments)
            e.jump(dispatch, e.extract(after, 0), e.extract(after, 1))
        e.move_to(done)

    def _probe(self, uniforms: Value, arguments: Sequence[Value]) -> Value:
        """UNGUARDED if the guards hold for every thread of the block, and START otherwise."""
        e = self._e
        passed = e.stack_slot(I32)  # A count, because LLVM vectorises a sum more readily than a conjunction.
        e.store(e.i32(0), passed)
        with self._each_thread():
            holds = e.extract(self._take_step(e.i32(Point.PROBE), uniforms, arguments), 0)
            e.store(e.like(llvm.AddOp, e.load(passed, I32), holds), passed)
        all_passed = e.compare("eq", e.load(passed, I32), self._threads())
        return e.like(llvm.SelectOp, all_passed, e.i32(Point.UNGUARDED), e.i32(Point.START))

    def _threads(self) -> Value:
        x, y, z = (self._ids[id] for id in BLOCK_SIZE)
        return self._e.like(llvm.MulOp, self._e.like(llvm.MulOp, x, y), z)

    @contextmanager
    def _each_thread(self) -> Iterator[None]:
        sizes = [self._ids[id] for id in BLOCK_SIZE]
        with self._e.loops(sizes) as (x, y, z):
            self._set((*THREAD, LINEAR), [x, y, z, self._flatten(x, sizes[0], self._flatten(y, sizes[1], z))])
            yield

    def _write_resume(self) -> llvm.FuncOp:
        """For the scheduler: `i32 resume(ptr parameters, i32 point, i32 thread)` gives the thread's next point."""
        e = self._e
        resume = e.function("resume", [llvm.PTR, I32, I32], I32, linkage="internal")
        parameters, point, thread = e.block.args
        for id in (*BLOCK, *BLOCK_SIZE, *GRID_SIZE):
            self._ids[id] = e.load(e.address_of(self._variables[id]), I32)
        if self._block is not None:
            self._ids.update(zip(BLOCK_SIZE, map(e.i32, self._block), strict=True))
        width, height, _ = (self._ids[id] for id in BLOCK_SIZE)
        row = e.like(llvm.UDivOp, thread, width)
        x, y, z = e.like(llvm.URemOp, thread, width), e.like(llvm.URemOp, row, height), e.like(llvm.UDivOp, row, height)
        self._set((*THREAD, LINEAR), [x, y, z, thread])
        after = self._take_step(point, e.poison(self._uniforms), self._load_arguments(parameters))
        e.finish(e.extract(after, 0))
        return resume

    def _take_step(self, point: Value, uniforms: Value, arguments: Sequence[Value]) -> Value:
        return self._e.invoke(self._step.function, [point, uniforms, *(self._ids[id] for id in IDS), *arguments])[0]

    def _set(self, ids: Sequence[str], values: Sequence[Value]) -> None:
        for id, value in zip(ids, values, strict=True):
            self._ids[id] = value
            if id in self._variables:
                self._e.store(value, self._e.address_of(self._variables[id]))

    def _flatten(self, inner: Value, size: Value, outer: Value) -> Value:
        return self._e.value(llvm.AddOp, (self._e.value(llvm.MulOp, (outer, size), I32, NO_WRAP), inner), I32, NO_WRAP)

    def _load_arguments(self, parameters: Value) -> list[Value]:
        e, arguments = self._e, []
        for number, (type, copied) in enumerate(
            zip(self._kernel.type.inputs, passed_by_value(self._kernel), strict=True)
        ):
            address = e.load(e.gep(parameters, llvm.PTR, number), llvm.PTR)
            if copied is None:
                arguments.append(e.build(llvm.LoadOp, address=address, result=type, alignment=1).result)
            else:
                arguments.append(e.value(llvm.AddrSpaceCastOp, (address,), type))
        return arguments
