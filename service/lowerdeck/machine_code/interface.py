"""What an object file exports and imports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lowerdeck.codegen.checker_abi import PREFIX as CHECKER_PREFIX
from lowerdeck.codegen.exports.header import write_header
from lowerdeck.codegen.exports.names import function_names, is_usable
from lowerdeck.codegen.exports.signatures import Export, Slot, slot
from lowerdeck.codegen.exports.wrappers import define_wrappers, wrapper_name
from lowerdeck.codegen.listing import Listing
from lowerdeck.codegen.targets import Machine
from lowerdeck.codegen.translate import modules_in
from lowerdeck.dialects import bufferization, gpu, llvm
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.stablehlo.types import flattened
from lowerdeck.ir.attributes import FALSE, TRUE
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import visibility
from lowerdeck.ir.types import AnyMemRefType, TensorType
from lowerdeck.passes.base import Context, Convention
from lowerdeck.passes.bufferize.deallocation.passes import FreeTensorBuffers, OwnershipBasedDeallocation
from lowerdeck.passes.bufferize.one_shot import OneShotBufferize
from lowerdeck.runtime import symbols
from lowerdeck.runtime.declarations import check_host, written_declarations


class _Parameter(NamedTuple):
    name: str
    type: Type
    writable: Attribute | None


class _Written(NamedTuple):
    """A signature before any pass, with its tuples flattened."""

    parameters: Sequence[_Parameter]
    results: Sequence[Type]


class CInterface:
    """Made from the submitted module, and then bound to the lowered one."""

    def __init__(self, module: Operation) -> None:
        self._written = {name: _written(op) for name, op in _definitions(module).items() if _is_public(op)}
        self._declarations = written_declarations(module)
        self._exports: list[Export] = []
        self._imports: list[str] = []
        self.wrappers = ""
        """LLVM IR, to append to the module's."""
        self.symbols: dict[str, str] = {}
        """The name in the object of each symbol that stays visible."""
        self.index_width = 64

    def bind(self, module: Operation, listing: Listing, context: Context, filename: str) -> None:
        self._check_imports(module, listing, context)
        lowered = {name: op for name, op in _definitions(module).items() if isinstance(op, llvm.FuncOp)}
        public = [name for name in self._written if name in lowered]
        names = function_names(public, filename, {*symbols.BUILT_IN, *symbols.IMPLICIT, *listing.externals})
        for name in public:
            if lowered[name].function_type.variadic:
                message = f"'{name}' is variadic, so the object does not export it"
                context.warn("unsupported", message, lowered[name].loc, "call it from a function that is not")
                continue
            self._exports.append(_export(lowered[name], names[name], self._written[name], context))
            if (upstreams := symbols.C_INTERFACE + name) in lowered:
                self.symbols[upstreams] = upstreams
        self.wrappers = define_wrappers(self._exports)
        self.symbols |= {wrapper_name(export): export.symbol for export in self._exports}
        self.index_width = next(
            (each.index_width for each in context.conventions.values()), context.default_index_width
        )
        context.warnings += check_host(module, public, listing.externals, self._declarations)

    def header(self, filename: str, machine: Machine) -> str:
        return write_header(self._exports, filename, machine, self._imports)

    def _check_imports(self, module: Operation, listing: Listing, context: Context) -> None:
        launch = next((op.loc for op in module.walk() if isinstance(op, gpu.LaunchFuncOp)), None)
        needs_gpu = launch or next((loc for name, loc in listing.externals.items() if name.startswith("mgpu")), None)
        if needs_gpu:
            message = "this needs Lowerdeck's GPU runtime, which an object file cannot hold"
            hint = "emit 'device_code' gives the kernels, for a launcher of your own"
            raise CompileError("unsupported", message, needs_gpu, hint=hint)
        for name, loc in listing.externals.items():
            if name.startswith(CHECKER_PREFIX):
                message = "this has a run-time check, and the checker works only in Lowerdeck's sandbox"
                raise CompileError("unsupported", message, loc, hint="make the object without checks")
            if name not in symbols.BUILT_IN and not name.startswith("llvm."):
                message = f"'{name}' is used but not defined, so the program that links the object must define it"
                context.warn("unresolved_symbol", message, loc)
                self._imports.append(name)


def _definitions(module: Operation) -> dict[str, FunctionLike]:
    """Of several functions with one name the first counts, as when they are linked."""
    found: dict[str, FunctionLike] = {}
    for op in (op for scope in modules_in(module) for op in scope.regions[0].entry.ops):
        if isinstance(op, FunctionLike) and not op.is_declaration:
            found.setdefault(op.sym_name, op)
    return found


def _is_public(function: FunctionLike) -> bool:
    is_local = isinstance(function, llvm.FuncOp) and function.linkage in ("private", "internal")
    return visibility(function) == "public" and not is_local


def _written(function: FunctionLike) -> _Written:
    parameters = []
    for position, argument in enumerate(function.body.entry.args):
        writable = function.arg_attrs[position].mapping.get(bufferization.WRITABLE) if function.arg_attrs else None
        parameters += [_Parameter((argument.name or "")[1:], type, writable) for type in flattened([argument.type])]
    return _Written(parameters, flattened(function.type.results))


def _export(function: llvm.FuncOp, symbol: str, written: _Written, context: Context) -> Export:
    width, bare, lowered = context.conventions.get(function, Convention(context.default_index_width))
    type = lowered or function.type
    # A pipeline can turn results into arguments, or drop them. The types that it left then speak for themselves.
    parameters = written.parameters
    if len(parameters) != len(type.inputs):
        parameters = [_Parameter("", each, None) for each in type.inputs]
    results = written.results if len(written.results) == len(type.results) else type.results

    def slots(names: Sequence[str], before: Sequence[Type], after: Sequence[Type]) -> list[Slot]:
        return [slot(*row, width, bare_pointers=bare) for row in zip(names, before, after, strict=True)]

    result_names = ["result"] if len(results) == 1 else [f"result{position}" for position in range(len(results))]
    names = [each.name for each in parameters]
    if len({*names, *result_names}) < len(names) + len(results) or not all(map(is_usable, names)):
        names = [f"arg{position}" for position in range(len(names))]
    writes = any(isinstance(each, OneShotBufferize) and each.write_public_arguments for each in context.ran)
    may_write = [each.writable is TRUE or (writes and each.writable is not FALSE) for each in parameters]
    only_tensors = any(isinstance(each, TensorType) for each in results) and not any(
        isinstance(each, AnyMemRefType) for each in results
    )
    return Export(
        name=function.sym_name,
        symbol=symbol,
        function=function,
        index_width=width,
        parameters=slots(names, [each.type for each in parameters], type.inputs),
        results=slots(result_names, results, type.results),
        written_tensors=frozenset(position for position, may in enumerate(may_write) if may),
        owns_results=only_tensors and any(map(context.has_run, (FreeTensorBuffers, OwnershipBasedDeallocation))),
    )
