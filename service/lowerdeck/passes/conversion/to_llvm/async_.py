"""async to llvm: LLVM's coroutine intrinsics, and calls of the runtime by upstream's ABI."""

from __future__ import annotations

from lowerdeck.dialects import async_, llvm
from lowerdeck.dialects.async_ import coro, runtime
from lowerdeck.dialects.branches import Edge
from lowerdeck.dialects.builtin import CastOp
from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.dialects.llvm import coroutines
from lowerdeck.dialects.llvm.types import TOKEN
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.types import I1, I8, I32, I64, FunctionType, UnrankedMemRefType
from lowerdeck.passes.base import Context
from lowerdeck.passes.conversion.to_llvm.conversion import ConversionPass
from lowerdeck.passes.conversion.to_llvm.converter import Converter
from lowerdeck.passes.conversion.to_llvm.descriptors import resize
from lowerdeck.passes.conversion.to_llvm.reconcile import reconcile
from lowerdeck.rewrite.conversion import Conversion, TypeMap, retype
from lowerdeck.rewrite.walk import Patterns, Replacement

PATTERNS = Patterns[Converter]()

_PREFIX, _RESUME = "mlirAsyncRuntime", "__resume"
_UNALIGNED = {"alignment": IntegerAttr(1, I64)}  # The runtime is told only the size of a value.
# Each op's function, with {} for Token or Value, or for the last word if the operand is a group.
_CALLS: dict[type[Operation], tuple[str, str]] = {
    runtime.SetAvailableOp: ("Emplace{}", ""),
    runtime.SetErrorOp: ("Set{}Error", ""),
    runtime.IsErrorOp: ("Is{}Error", "Group"),
    runtime.AwaitOp: ("Await{}", "AllInGroup"),
    runtime.AwaitAndResumeOp: ("Await{}AndExecute", "AllInGroup"),
    runtime.ResumeOp: ("Execute", ""),
}


class ConvertAsyncToLLVM(ConversionPass, name="convert-async-to-llvm"):
    """Lowers the async.coro and async.runtime ops, and makes each future a pointer."""

    patterns = PATTERNS
    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        for op in root.walk():
            if op.dialect == "async" and type(op) not in PATTERNS:
                hint = "run async-func-to-async-runtime and async-to-async-runtime first"
                raise op.error("must become async.runtime ops before it is converted", code="pass_order", hint=hint)
        super().run(root, context)
        types = _Futures()
        carriers = {type(op) for op in root.walk() if types.are_in(op) and not isinstance(op, CastOp)}
        Conversion(root, context.symbols, types).apply(dict.fromkeys(carriers, retype))
        reconcile([op for op in root.walk() if type(op) is CastOp and types.are_in(op)])


class _Futures(TypeMap):
    def _convert(self, type: Type) -> Type:
        if isinstance(type, FunctionType):
            return FunctionType(tuple(map(self.convert, type.inputs)), tuple(map(self.convert, type.results)))
        return llvm.PTR if isinstance(type, async_.Future) else type

    def are_in(self, op: Operation) -> bool:
        types = [*op.operand_types, *op.result_types, *([op.type] if isinstance(op, FunctionLike) else [])]
        return any(self.convert(type) is not type for type in types)


# Coroutines.


@PATTERNS.on(coro.IdOp)
def _id(op: coro.IdOp, cv: Converter) -> Replacement:
    if (function := op.enclosing(FunctionLike)) is not None:
        coroutines.mark_as_coroutine(function)
    null = cv.value(llvm.ZeroOp, (), llvm.PTR)
    return cv.value(coroutines.IdOp, (cv.constant(0, I32), null, null, null), TOKEN)


@PATTERNS.on(coro.BeginOp)
def _begin(op: coro.BeginOp, cv: Converter) -> Replacement:
    size, alignment = (cv.value(measure, (), cv.index_type) for measure in (coroutines.SizeOp, coroutines.AlignOp))
    padded = cv.like(llvm.SubOp, cv.like(llvm.AddOp, size, alignment), cv.index(1))
    rounded = cv.like(llvm.AndOp, padded, cv.like(llvm.SubOp, cv.index(0), alignment))
    (frame,) = cv.call("aligned_alloc", [alignment, rounded], llvm.PTR)
    return cv.value(coroutines.BeginOp, (cv.get(op.id), frame), llvm.PTR)


@PATTERNS.on(coro.FreeOp)
def _free(op: coro.FreeOp, cv: Converter) -> Replacement:
    return cv.call("free", [cv.value(coroutines.FreeOp, cv.get_all(op.operands), llvm.PTR)])


@PATTERNS.on(coro.EndOp)
def _end(op: coro.EndOp, cv: Converter) -> Replacement:
    cv.value(coroutines.EndOp, (cv.get(op.handle), cv.constant(0, I1), cv.value(coroutines.NoneOp, (), TOKEN)), I1)
    return ()


@PATTERNS.on(coro.SaveOp)
def _save(op: coro.SaveOp, cv: Converter) -> Replacement:
    return cv.value(coroutines.SaveOp, (cv.get(op.handle),), TOKEN)


@PATTERNS.on(coro.SuspendOp)
def _suspend(op: coro.SuspendOp, cv: Converter) -> Replacement:
    outcome = cv.value(coroutines.SuspendOp, (cv.get(op.state), cv.constant(0, I1)), I8)
    cv.insert(llvm.SwitchOp.on(cv.loc, outcome, Edge(op.suspended), [(0, Edge(op.resumed)), (1, Edge(op.destroyed))]))
    return ()


def _resumer(cv: Converter) -> Value:
    """The address of a function that resumes a coroutine, for the runtime to call."""
    name, table = _RESUME, cv.table
    while (existing := table.get(name)) is not None and not _resumes(existing):
        name += "_"
    if existing is None:
        body = Builder(cv.loc, Block([llvm.PTR]))
        body.insert(coroutines.ResumeOp(cv.loc, body.block.args))
        body.insert(llvm.ReturnOp(cv.loc))
        fields = {"function_type": llvm.FuncType(llvm.VOID, (llvm.PTR,)), "linkage": "internal"}
        table.add(llvm.FuncOp.build(cv.loc, sym_name=name, body=Region(body.block), **fields))
    return cv.build(llvm.AddressOfOp, global_name=name, result=llvm.PTR).result


def _resumes(symbol: Operation) -> bool:
    return list(map(type, symbol.children())) == [coroutines.ResumeOp, llvm.ReturnOp]


# The runtime.


@PATTERNS.on(*_CALLS)
def _call(op: Operation, cv: Converter) -> Replacement:
    (name, for_group), type = _CALLS[op.__class__], op.operands[0].type
    kind = for_group if type is async_.GROUP else "Token" if type is async_.TOKEN else "Value"
    resumer = [_resumer(cv)] if isinstance(op, runtime.ResumeOp | runtime.AwaitAndResumeOp) else []
    return cv.call(_PREFIX + name.format(kind), [*cv.get_all(op.operands), *resumer], *op.result_types)


@PATTERNS.on(runtime.CreateOp)
def _create(op: runtime.CreateOp, cv: Converter) -> Replacement:
    if not isinstance(type := op.result.type, async_.ValueType):
        return cv.call(f"{_PREFIX}CreateToken", [], llvm.PTR)
    size = resize(cv, cv.size_of(cv.types.convert(type.payload)), I64, signed=False)
    return cv.call(f"{_PREFIX}CreateValue", [size], llvm.PTR)


@PATTERNS.on(runtime.CreateGroupOp)
def _create_group(op: runtime.CreateGroupOp, cv: Converter) -> Replacement:
    return cv.call(f"{_PREFIX}CreateGroup", [resize(cv, cv.get(op.size), I64, signed=True)], llvm.PTR)


@PATTERNS.on(runtime.AddToGroupOp)
def _add_to_group(op: runtime.AddToGroupOp, cv: Converter) -> Replacement:
    (rank,) = cv.call(f"{_PREFIX}AddTokenToGroup", cv.get_all(op.operands), I64)
    return resize(cv, rank, cv.index_type, signed=True)


@PATTERNS.on(runtime.NumWorkerThreadsOp)
def _num_worker_threads(op: runtime.NumWorkerThreadsOp, cv: Converter) -> Replacement:
    (count,) = cv.call("mlirAsyncRuntimGetNumWorkerThreads", [], I64)  # upstream's spelling
    return resize(cv, count, cv.index_type, signed=True)


@PATTERNS.on(runtime.AddRefOp, runtime.DropRefOp)
def _count(op: runtime.Counting, cv: Converter) -> Replacement:
    name = "AddRef" if isinstance(op, runtime.AddRefOp) else "DropRef"
    return cv.call(_PREFIX + name, [cv.get(op.operand), cv.constant(op.count, I64)])


def _storage(cv: Converter, future: Value) -> Value:
    return cv.call(f"{_PREFIX}GetValueStorage", [cv.get(future)], llvm.PTR)[0]


@PATTERNS.on(runtime.StoreOp)
def _store(op: runtime.StoreOp, cv: Converter) -> Replacement:
    if isinstance(op.value.type, UnrankedMemRefType):
        hint = "give it a ranked type: the descriptor of an unranked memref ends with its task"
        raise op.error("cannot hold an unranked memref", code="unsupported", hint=hint)
    cv.store(cv.get(op.value), _storage(cv, op.storage), _UNALIGNED)
    return ()


@PATTERNS.on(runtime.LoadOp)
def _load(op: runtime.LoadOp, cv: Converter) -> Replacement:
    return cv.load(_storage(cv, op.storage), cv.types.convert(op.result.type), _UNALIGNED)
