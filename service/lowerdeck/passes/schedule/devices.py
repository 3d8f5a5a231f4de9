"""The steps that map loops to a GPU."""

from __future__ import annotations

from lowerdeck.dialects import gpu
from lowerdeck.dialects.transform import devices
from lowerdeck.ir.operation import Operation
from lowerdeck.passes.gpu.forall import map_to_blocks, map_to_threads
from lowerdeck.passes.refusal import Unwise
from lowerdeck.passes.schedule.state import State, expect
from lowerdeck.passes.schedule.steps import Outcome, step_on_each


@step_on_each(devices.MapToBlocksOp)
def _map_to_blocks(op: devices.MapToBlocksOp, target: Operation, state: State) -> Outcome:
    launch = None if op.generate_gpu_launch else expect(target, gpu.LaunchOp)
    try:
        return [map_to_blocks(target, launch, op.grid_dims, state.context.symbols)]
    except Unwise as why:
        state.decline(target, why)
        return [[] if launch is None else [launch]]


@step_on_each(devices.MapToThreadsOp)
def _map_to_threads(op: devices.MapToThreadsOp, target: Operation, state: State) -> Outcome:
    try:
        launch = expect(target, gpu.LaunchOp)
        map_to_threads(launch, op.block_dims, state.context.symbols, waits=op.sync_after_distribute)
    except Unwise as why:
        state.decline(target, why)
    return [target]
