"""one-shot-bufferize."""

from __future__ import annotations

from collections.abc import Collection

from lowerdeck.analysis.call_graph import bottom_up, call_graph
from lowerdeck.analysis.survey import Survey
from lowerdeck.dialects import bufferization, func
from lowerdeck.dialects.function_like import DICTIONARIES, FunctionLike, ReturnLike
from lowerdeck.ir.attributes import ArrayAttr, DictionaryAttr, OpaqueAttr, StringAttr, TypeAttr
from lowerdeck.ir.diagnostics import CompileError, Note
from lowerdeck.ir.interfaces import CallLike
from lowerdeck.ir.marks import Mark, marked
from lowerdeck.ir.operation import Operation, Use
from lowerdeck.ir.types import AnyMemRefType, FunctionType, TensorType
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.bufferize.buffer_builder import BufferBuilder
from lowerdeck.passes.bufferize.contracts import Setting
from lowerdeck.passes.bufferize.decide import decide
from lowerdeck.passes.bufferize.layouts import DYNAMIC, INFER, LAYOUT_CHOICES, Layouts
from lowerdeck.passes.bufferize.liveness import is_tensor
from lowerdeck.passes.bufferize.model_state import lower_ml_program
from lowerdeck.passes.bufferize.patterns import PATTERNS
from lowerdeck.passes.bufferize.plan import Plan
from lowerdeck.passes.bufferize.prepare import prepare
from lowerdeck.passes.bufferize.rewrite import rewrite

_PARAMETER_KEYS = (bufferization.WRITABLE, bufferization.ACCESS, bufferization.BUFFER_LAYOUT)


class OneShotBufferize(Pass, name="one-shot-bufferize"):
    """Replaces tensors by buffers, which are updated in place wherever nothing still needs their old contents."""

    bufferize_function_boundaries: bool = option(default=False, help="Also convert signatures, calls and returns.")
    function_boundary_type_conversion: str = option(
        default=INFER, help="The layouts in signatures.", choices=LAYOUT_CHOICES
    )
    unknown_type_conversion: str = option(
        default=DYNAMIC, help="The layout of a tensor that an unknown op makes.", choices=LAYOUT_CHOICES
    )
    write_public_arguments: bool = option(
        default=True, help="Let a public function overwrite the arguments that do not say bufferization.writable."
    )
    allow_unknown_ops: bool = option(default=False, help="Leave on tensors the ops that have no form on buffers.")
    dialect_filter: tuple[str, ...] = option(default=(), help="Convert only the ops of these dialects.")
    copy_before_write: bool = option(default=False, help="Copy every tensor that is written.")
    no_analysis_func_filter: tuple[str, ...] = option(default=(), help="Use copy-before-write in these functions.")
    buffer_alignment: int = option(default=64, help="The alignment of new buffers, in bytes; 0 sets none.")
    use_encoding_for_memory_space: bool = option(default=False, help="Take a tensor's encoding as its memory space.")
    allow_return_allocs_from_loops: bool = option(default=False, help="Loops may always yield new buffers here.")
    test_analysis_only: bool = option(default=False, help="Only mark which operands would be used in place.")

    needs_symbol_table = True
    ignored_options = (
        *("analysis-fuzzer-seed", "analysis-heuristic", "check-parallel-regions", "dump-alias-sets"),
        *("must-infer-memory-space", "print-conflicts"),
    )

    def lowers(self) -> Collection[type[Operation]]:
        return [op for op in PATTERNS if op.name.startswith(("tensor.", "bufferization."))]

    def planned_for(self, survey: Survey, context: Context) -> Pass | None:
        return self if survey.types_of(TensorType) else None

    def run(self, root: Operation, context: Context) -> None:
        if self.buffer_alignment < 0 or self.buffer_alignment.bit_count() > 1:
            raise CompileError(
                "invalid_option", f"buffer-alignment must be a power of two, not {self.buffer_alignment}"
            )
        if not self.dialect_filter or "ml_program" in self.dialect_filter:
            lower_ml_program(root, context)
        choices = self.function_boundary_type_conversion, self.unknown_type_conversion
        layouts = Layouts(*choices, self.use_encoding_for_memory_space)
        setting = Setting(
            context.symbols,
            layouts,
            self.bufferize_function_boundaries,
            self.write_public_arguments,
            self.dialect_filter,
        )
        plans = self._plan(root, setting)
        builder = BufferBuilder(root, context.symbols, self.buffer_alignment)
        for function, plan in plans.items():
            _explain(plan, context)
            if self.test_analysis_only:
                _mark(function, plan)
            else:
                rewrite(function, plan, setting, builder)
        if not self.test_analysis_only:
            _convert_signatures(root, setting)

    def _plan(self, root: Operation, setting: Setting) -> dict[FunctionLike, Plan]:
        """Plans the functions, callees first.

        Those that may be called before they are analysed get a fixed contract.
        """
        for op in root.walk():
            if isinstance(op, FunctionLike) and op.is_declaration and setting.converts(op):
                setting.contracts[op] = setting.declared_contract(op)
        for op in root.walk():
            if isinstance(op, func.ConstantOp):
                taken = setting.symbols.require(op, op.value, func.FuncOp)
                setting.contracts[taken] = setting.fixed_contract(taken.type)
        graph, plans = call_graph(root, setting.symbols), {}
        for component in bottom_up(graph):
            if len(component) > 1 or component[0] in graph[component[0]]:
                setting.contracts.update((each, setting.fixed_contract(each.type)) for each in component)
            for function in component:
                prepare(function, setting, maps_elementwise=not self.allow_unknown_ops)
                self._refuse_unknown(function, setting)
                copies_everything = self.copy_before_write or function.sym_name in self.no_analysis_func_filter
                plans[function] = plan = decide(function, setting, copies_everything=copies_everything)
                if plan.contract is not None:
                    setting.contracts[function] = plan.contract
        return plans

    def _refuse_unknown(self, function: FunctionLike, setting: Setting) -> None:
        for op in function.walk():
            for type in (type for type in op.operand_types + op.result_types if isinstance(type, TensorType)):
                if isinstance(type.encoding, OpaqueAttr) and not self.use_encoding_for_memory_space:
                    message = f"has the type {type.text[:200]}, whose encoding may stand for another storage"
                    raise op.error(message, code="unsupported_type", hint="use a dense tensor, with no encoding")
                is_allowed = self.allow_unknown_ops or self.dialect_filter or isinstance(op, CallLike | ReturnLike)
                if not is_allowed and not setting.is_known(op):
                    hint = "lower it to linalg, tensor and scf ops first"
                    raise op.error("has no form on buffers, so it cannot be bufferized", code="unsupported", hint=hint)


def _convert_signatures(root: Operation, setting: Setting) -> None:
    if not setting.crosses_functions:
        return
    for op in root.walk():
        arguments = [arg for region in op.regions for block in region.blocks for arg in block.args]
        for value in (*op.results, *arguments):
            if isinstance(value.type, FunctionType):
                value.type = setting.layouts.at_boundary(value.type)
        if isinstance(op, FunctionLike) and setting.converts(op):
            if not any(isinstance(type, AnyMemRefType) for type in op.type.results):
                op.loc = marked(op.loc, Mark.BUFFERIZED)
            op.set_attr("function_type", TypeAttr(setting.contracts[op].type))
            kept = [
                DictionaryAttr(tuple(entry for entry in attrs.entries if entry[0] not in _PARAMETER_KEYS))
                for attrs in op.arg_attrs or ()
            ]
            op.set_attr("arg_attrs", DICTIONARIES.wrap(kept) if any(attrs.entries for attrs in kept) else None)


def _explain(plan: Plan, context: Context) -> None:
    """Emits a remark for each copy. A new buffer whose contents are not needed does not count."""
    for use, copy in plan.copies.items():
        if copy.keeps_contents:
            name = use.value.name or f"operand {use.position}"
            notes = [] if copy.read is None else [Note(f"'{copy.read.op.full_name}' reads them here", copy.read.op.loc)]
            context.remark(
                "copied", f"{name} is copied for '{use.op.full_name}', because {copy.reason}", use.op.loc, notes
            )
    for use in plan.copied_back:
        message = f"{use.value.name or 'a tensor'} is copied back into the loop's buffer, which is part of a larger one"
        context.remark("copied", message, use.op.loc)
    for view, copy in plan.copied_views.items():
        assert view.op is not None
        notes = [] if copy.read is None else [Note(f"'{copy.read.op.full_name}' writes it here", copy.read.op.loc)]
        context.remark("copied", f"{view.name or 'the result'} is a copy, because {copy.reason}", view.op.loc, notes)


def _mark(function: Operation, plan: Plan) -> None:
    for op in function.walk():
        if any(map(is_tensor, op.operands)):
            marks = [
                str(Use(op, position) not in plan.copies).lower() if is_tensor(operand) else "none"
                for position, operand in enumerate(op.operands)
            ]
            op.set_attr("__inplace_operands_attr__", ArrayAttr(tuple(map(StringAttr, marks))))
