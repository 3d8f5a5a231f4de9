"""Custom calls, and the annotations that change no value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lowerdeck.dialects import sdy, vector
from lowerdeck.dialects.builtin import ModuleOp
from lowerdeck.dialects.stablehlo import calls, control
from lowerdeck.dialects.stablehlo.types import INTEGERS, all_types_agree, element_of, scalar_tensor, tensor_of
from lowerdeck.ir.attributes import IntegerAttr, StringAttr
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import I1, I64
from lowerdeck.passes.conversion.arrays import Array, FrontEnd, Scalar
from lowerdeck.passes.conversion.from_stablehlo.table import CUSTOM_CALLS, LOWERINGS, custom_call

_INTEGER = tensor_of(*INTEGERS, rank=0)
# By a part of the target's name.
_ADVICE = {
    "callback": "remove jax.debug.print and the other callbacks: a program cannot call back into Python",
    "lapack_": "the manual lists the LAPACK routines that are supported; compute this one outside the function",
    **dict.fromkeys(("cusolver", "cublas", "cudnn", "cu_", "hip", "triton", "tpu", "mosaic"), "export for the CPU"),
}


@LOWERINGS.on(calls.CustomCallOp)
def _custom_call(op: calls.CustomCallOp, a: FrontEnd, *operands: Array) -> Any:
    target = op.call_target_name
    if target not in CUSTOM_CALLS:
        general = "write it with StableHLO ops, as the decomposition of a stablehlo.composite does"
        hint = next((advice for part, advice in _ADVICE.items() if part in target), general)
        raise op.error(f"has the target '{target[:80]}', which is not supported", code="unsupported", hint=hint)
    return CUSTOM_CALLS[target](op, a, *operands)


@LOWERINGS.on(control.OptimizationBarrierOp, sdy.ShardingConstraintOp, sdy.ReshardOp, sdy.PropagationBarrierOp)
@custom_call(
    *("Sharding", "LayoutConstraint", "annotate_device_placement", "MoveToHost", "MoveToDevice"),
    *("xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier"),
)
def _identity(op: Operation, a: FrontEnd, *operands: Array) -> Sequence[Array]:
    if not all_types_agree(op.operand_types, op.result_types):
        raise op.error("is an annotation, so its results must have the types of its operands")
    return operands


@LOWERINGS.on(sdy.MeshOp, sdy.ShardingGroupOp)
@custom_call("xla.sdy.ShardingGroup")
def _nothing(op: Operation, a: FrontEnd, *operands: Array) -> Sequence[Array]:
    return _identity(op, a, *operands) if op.results else ()


def _needs_devices(op: Operation) -> CompileError:
    return op.error("needs more than one device", code="unsupported", hint=calls.ONE_DEVICE)


@custom_call("SPMDFullToShardShape", "SPMDShardToFullShape", "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape")
def _shard(op: calls.CustomCallOp, a: FrontEnd, *operands: Array) -> Sequence[Array]:
    if op.operand_types != op.result_types:
        raise _needs_devices(op)
    return operands


@LOWERINGS.on(sdy.ManualComputationOp, sdy.NamedComputationOp)
def _computation(op: sdy.ComputationOp, a: FrontEnd, *operands: Array) -> Sequence[Array]:
    """A per-device shard has the whole tensor's type only if it is the whole tensor."""
    if op.body.entry.arg_types != op.operand_types or op.body.entry.terminator.operand_types != op.result_types:
        raise _needs_devices(op)
    return a.evaluate(op.body, *operands)


@LOWERINGS.on(calls.PartitionIdOp, calls.ReplicaIdOp)
def _device_id(op: calls.DeviceIdOp, a: FrontEnd) -> Scalar:
    module, key = op.enclosing(ModuleOp), "replicas" if isinstance(op, calls.ReplicaIdOp) else "partitions"
    devices = module and module.attrs.get(f"mhlo.num_{key}")
    if isinstance(devices, IntegerAttr) and devices.value > 1:
        raise _needs_devices(op)
    return a.scalar(0, element_of(op.result))


@custom_call("shape_assertion")
def _shape_assertion(op: calls.CustomCallOp, a: FrontEnd, *operands: Array) -> Sequence[Array]:
    """The message has placeholders such as `{0}`. Their values are printed, and the runtime fills them in."""
    message, types = op.attrs.get("error_message"), op.operand_types
    has_operands = types[:1] == (scalar_tensor(I1),) and all(map(_INTEGER.accepts, types[1:]))
    if not (isinstance(message, StringAttr) and has_operands) or op.results:
        raise op.error("to shape_assertion takes a tensor<i1>, integers of rank 0 and the string 'error_message'")
    holds, *values = (operand.item() for operand in operands)

    def print_values() -> Sequence[Array]:
        for number, value in enumerate(values):
            a.builder.build(vector.PrintOp, string=f"{{{number}}} = ")
            a.builder.build(vector.PrintOp, source=value.astype(I64).value)
        return ()

    if values:
        a.cond(holds, lambda: (), print_values)
    a.require(holds, message.value)
    return ()
