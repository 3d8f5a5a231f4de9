"""LLVM IR for the GPU dialects: target intrinsics in device code, and binaries and launches on the host."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.codegen.instructions import result_type, writes
from lowerdeck.codegen.spelling import Untranslatable
from lowerdeck.codegen.writer import Writer
from lowerdeck.dialects import gpu, llvm, rocdl
from lowerdeck.dialects.llvm.types import VALUE
from lowerdeck.dialects.target_intrinsics import TargetIntrinsic
from lowerdeck.ir.attributes import quote, string_bytes
from lowerdeck.ir.operation import Value
from lowerdeck.ir.types import I64

_LOAD_PRIORITY = 123  # ahead of the program's own constructors, which may launch


@writes(TargetIntrinsic)
def _intrinsic(op: TargetIntrinsic, w: Writer) -> str:
    types = [w.types[value.type] for value in op.operands] + ["i32"] * len(op.immediates)
    arguments = [w.typed(value) for value in op.operands] + [f"i32 {number}" for number in op.immediates]
    result = result_type(op, w)
    return f"call {result} {w.declare(op.intrinsic, result, types)}({', '.join(arguments)})"


@writes(rocdl.BarrierOp)
def _fenced_barrier(op: rocdl.BarrierOp, w: Writer) -> str:
    w.emit('fence syncscope("workgroup") release')
    w.emit(_intrinsic(op, w))
    return 'fence syncscope("workgroup") acquire'


@writes(rocdl.LaunchSize)
def _launch_size(op: rocdl.LaunchSize, w: Writer) -> None:
    pointer = "ptr addrspace(4)"
    arguments = w.compute(f"call {pointer} {w.declare(op.intrinsic, pointer, ())}()")
    address = w.compute(f"getelementptr i8, {pointer} {arguments}, i64 {op.offset}")
    size, type = w.compute(f"load i{op.bits}, {pointer} {address}"), w.types[op.result.type]
    w.names[op.result] = size if type == f"i{op.bits}" else w.compute(f"zext i{op.bits} {size} to {type}")


def _call_runtime(w: Writer, name: str, result: str, *arguments: tuple[str, str]) -> str:
    """Returns the result's name, if there is one."""
    callee = w.declare(name, result, [type for type, _ in arguments])
    if name not in w.linked or w.linked[name].is_declaration:
        w.listing.externals.setdefault(name, w.loc)
    call = f"call {result} {callee}({', '.join(map(' '.join, arguments))})"
    if result != "void":
        return w.compute(call)
    w.emit(call)
    return ""


def _c_string(text: str) -> str:
    return f"[{len(string_bytes(text)) + 1} x i8] c{quote(text + chr(0))}"


def _handle(binary: gpu.BinaryOp, w: Writer) -> str:
    """The global that holds the loaded module."""
    return w.own_symbol(binary, f"{binary.sym_name}_module")


def define_binary(op: gpu.BinaryOp, w: Writer) -> None:
    """The code, and the functions that load it before the program and unload it afterwards."""
    object, handle = op.selected, _handle(op, w)
    code, load, unload = (w.own_symbol(op, f"{op.sym_name}_{role}") for role in ("binary", "load", "unload"))
    w.listing.add(f"{code} = internal constant {_c_string(object.code)}, align 8", op.loc)
    w.listing.add(f"{handle} = internal global ptr null", op.loc)
    for function, structors in ((load, "llvm.global_ctors"), (unload, "llvm.global_dtors")):
        w.start_function()
        w.listing.add(f"define internal void {function}() {{", op.loc)
        w.listing.add("bb0:")
        if function == unload:
            _call_runtime(w, "mgpuModuleUnload", "void", ("ptr", w.compute(f"load ptr, ptr {handle}")))
        else:
            w.emit(f"store ptr {_load(object, code, w)}, ptr {handle}")
        w.emit("ret void")
        w.listing.add("}")
        w.add_structor(structors, _LOAD_PRIORITY, function)


def _load(object: gpu.ObjectAttr, code: str, w: Writer) -> str:
    if object.format != "assembly":
        return _call_runtime(w, "mgpuModuleLoad", "ptr", ("ptr", code), ("i64", str(len(string_bytes(object.code)))))
    level = object.target.opt_level if isinstance(object.target, gpu.TargetAttr) else 2
    return _call_runtime(w, "mgpuModuleLoadJIT", "ptr", ("ptr", code), ("i32", str(level)))


def is_lowered(op: gpu.LaunchFuncOp) -> bool:
    return not op.results and all(map(VALUE.accepts, op.operand_types))


@writes(gpu.LaunchFuncOp)
def _launch(op: gpu.LaunchFuncOp, w: Writer) -> None:
    binary, kernel = w.symbols.lookup(op, op.kernel.root), op.kernel.nested[0]
    if not is_lowered(op) or not isinstance(binary, gpu.BinaryOp):
        raise Untranslatable
    if op.stream is not None and op.stream.type is not llvm.PTR:
        raise op.error(f"needs an {llvm.PTR} as its stream, not {op.stream.type}")
    name = w.own_symbol(binary, f"{binary.sym_name}_{kernel}_name")
    w.declarations[name] = f"{name} = private unnamed_addr constant {_c_string(kernel)}"
    stack = w.compute(f"call ptr {w.declare('llvm.stacksave.p0', 'ptr', ())}()")
    parameters = _parameter_array(op.arguments, w)
    module = w.compute(f"load ptr, ptr {_handle(binary, w)}")
    function = _call_runtime(w, "mgpuModuleGetFunction", "ptr", ("ptr", module), ("ptr", name))
    stream = "ptr", _call_runtime(w, "mgpuStreamCreate", "ptr") if op.stream is None else w.names[op.stream]
    sizes = [
        ("i64", w.names[size] if size.type is I64 else w.compute(f"sext {w.typed(size)} to i64"))
        for size in (*op.cluster, *op.sizes)
    ]
    shared_bytes = "i32", "0" if op.shared_bytes is None else w.names[op.shared_bytes]
    rest = ("ptr", parameters), ("ptr", "null"), ("i64", str(len(op.arguments)))
    launcher = "mgpuLaunchClusterKernel" if op.cluster else "mgpuLaunchKernel"
    _call_runtime(w, launcher, "void", ("ptr", function), *sizes, shared_bytes, stream, *rest)
    if op.stream is None:
        _call_runtime(w, "mgpuStreamSynchronize", "void", stream)
        _call_runtime(w, "mgpuStreamDestroy", "void", stream)
    w.emit(f"call void {w.declare('llvm.stackrestore.p0', 'void', ['ptr'])}(ptr {stack})")


def _parameter_array(arguments: Sequence[Value], w: Writer) -> str:
    """Builds the launch's parameter array on the stack: a pointer to a copy of each argument."""
    pointers = w.compute(f"alloca ptr, i64 {len(arguments)}")
    for position, argument in enumerate(arguments):
        value = w.compute(f"alloca {w.types[argument.type]}")
        w.emit(f"store {w.typed(argument)}, ptr {value}")
        w.emit(f"store ptr {value}, ptr {w.compute(f'getelementptr ptr, ptr {pointers}, i64 {position}')}")
    return pointers
