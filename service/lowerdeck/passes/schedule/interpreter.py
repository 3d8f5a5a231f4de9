"""The passes that run a schedule, and that remove it."""

from __future__ import annotations

from collections.abc import Collection

from lowerdeck.analysis.effects import is_trivially_dead
from lowerdeck.dialects.builtin import ModuleOp
from lowerdeck.dialects.transform.control import NamedSequenceOp, SequenceOp
from lowerdeck.dialects.transform.types import Payload
from lowerdeck.ir.attributes import IntegerAttr, StringAttr, SymbolRefAttr
from lowerdeck.ir.diagnostics import CompileError, count, did_you_mean
from lowerdeck.ir.interfaces import Tileable
from lowerdeck.ir.operation import Operation, observing_replacements
from lowerdeck.ir.types import I64
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.refusal import Refusal
from lowerdeck.passes.schedule.state import Failure, State


def schedules_in(root: Operation) -> list[Operation]:
    """The outermost ops of the transform dialect, in `root` and the modules inside it."""
    found: list[Operation] = []
    for op in root.children():
        found += [op] if op.dialect == "transform" else schedules_in(op) if isinstance(op, ModuleOp) else []
    return found


class TransformInterpreter(Pass, name="transform-interpreter"):
    """Runs the module's schedule on the module."""

    entry_point: str = option(default="__transform_main", help="The named sequence to start at.")
    debug_payload_root_tag: str = option(default="", help="Run on the op whose transform.target_tag is this.")
    debug_bind_trailing_args: tuple[str, ...] = option(
        default=(), help="The entry point's other arguments: an op's name, ^name for its results, or #1;2 for numbers."
    )

    ignored_options = ("disable-expensive-checks",)

    def run(self, root: Operation, context: Context) -> None:
        entry, payload = self._entry(root), self._payload(root)
        block = entry.regions[0].entry
        arguments: list[list[Payload]] = [[payload], *(_bound(payload, each) for each in self.debug_bind_trailing_args)]
        if len(arguments) != len(block.args):
            message = f"takes {count(len(block.args), 'argument')}, but the interpreter passes {len(arguments)}"
            raise entry.error(
                message,
                code="transform_failed",
                hint="the first is the payload; bind the others with debug-bind-trailing-args",
            )
        state = State(root, context)
        suppress = isinstance(entry, SequenceOp) and entry.failure_propagation_mode == "suppress"
        try:
            with observing_replacements(state.note_replacement):
                state.run_block(block, arguments, suppress=suppress)
        except Refusal as refusal:
            raise Failure(entry, refusal).error from None
        except Failure as failure:
            raise failure.error from None

    def _entry(self, root: Operation) -> Operation:
        """The named entry point, or else a transform.sequence that stands alone."""
        schedules = schedules_in(root)
        named = [op for op in schedules if isinstance(op, NamedSequenceOp) and not op.body.is_empty]
        entries: list[Operation] = [op for op in named if op.sym_name == self.entry_point]
        entries += [op for op in schedules if isinstance(op, SequenceOp)]
        if not entries:
            name = SymbolRefAttr(self.entry_point)
            hint = did_you_mean(self.entry_point, [op.sym_name for op in named])
            hint = hint or f"define transform.named_sequence {name}, or name another with entry-point"
            raise CompileError("transform_failed", f"the module has no schedule {name} to run", root.loc, hint=hint)
        return entries[0]

    def _payload(self, root: Operation) -> Operation:
        if not (tag := self.debug_payload_root_tag):
            return root
        tagged = [op for op in root.walk() if op.attrs.get("transform.target_tag") is StringAttr(tag)]
        if len(tagged) != 1:
            message = f"one op must have transform.target_tag = {StringAttr(tag)}, but {len(tagged)} have"
            raise CompileError("transform_failed", message, root.loc)
        return tagged[0]


def _bound(payload: Operation, written: str) -> list[Payload]:
    if written.startswith("#"):
        try:
            return [IntegerAttr(int(number), I64) for number in written[1:].split(";")]
        except ValueError:
            raise CompileError("transform_failed", f"'{written}' is not a list of integers such as #1;2") from None
    ops = [op for op in payload.walk() if op.full_name == written.removeprefix("^")]
    return [result for op in ops for result in op.results] if written.startswith("^") else [*ops]


class EraseSchedule(Pass, name="test-transform-dialect-erase-schedule"):
    """Removes the schedules, and the modules that held nothing else."""

    warn_unused: bool = option(default=False, help="Warn if no transform-interpreter has run.")
    erase_fused: bool = option(default=False, help="If one has run, erase the producers that fusion has left unused.")

    def lowers(self) -> Collection[type[Operation]]:
        return (NamedSequenceOp, SequenceOp)

    def run(self, root: Operation, context: Context) -> None:
        schedules = schedules_in(root)
        if schedules and self.warn_unused and not context.has_run(TransformInterpreter):
            hint = "to run it, use the pipeline 'transform-interpreter,auto'"
            context.warn("schedule_not_run", "no pass ran this schedule, so it is left out", schedules[0].loc, hint)
        for op in schedules:
            holder = op.parent_op
            op.erase()
            if holder is not None and holder is not root and holder.regions[0].entry.first is None:
                holder.erase()
        for op in reversed(root.walk()) if self.erase_fused and context.has_run(TransformInterpreter) else ():
            if isinstance(op, Tileable) and is_trivially_dead(op):
                op.erase()
