"""Hands each function that `outlining.py` made to the thread pool.

The function keeps its name and its type, so its calls stay. It now stores its arguments in a record, and has the pool
call an entry point for each task, which loads them and calls the old body.
"""

from __future__ import annotations

from collections.abc import Iterator

from lowerdeck.codegen.abi import TASK_RUNNER
from lowerdeck.dialects import llvm
from lowerdeck.ir.attributes import SymbolRefAttr
from lowerdeck.ir.operation import Block, Operation, Region
from lowerdeck.ir.types import I64, IntegerType
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions
from lowerdeck.passes.conversion.to_llvm.descriptors import resize
from lowerdeck.passes.threads.tasks import TASKS

_ENTRY_TYPE = llvm.FuncType(llvm.VOID, (llvm.PTR, I64))


class DispatchTasks(Pass, name="llvm-dispatch-tasks"):
    """Makes each llvm.func with the attribute lowerdeck.tasks run its tasks through the runtime's __run_tasks."""

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        cv = Converter(root, context, LoweringOptions())
        for function in list(task_functions(root)):
            runner = context.symbols.lookup(function, TASK_RUNNER)
            if runner is None or (isinstance(runner, llvm.FuncOp) and runner.is_declaration):  # else the name is taken
                _dispatch(function, cv)


def task_functions(module: Operation) -> Iterator[llvm.FuncOp]:
    for op in module.children():
        if op.is_symbol_table and op.dialect == "builtin":
            yield from task_functions(op)
        elif TASKS in op.attrs and isinstance(op, llvm.FuncOp) and not op.is_declaration and not op.type.results:
            first, end, *_ = (*op.type.inputs, None, None)
            if first is end and isinstance(first, IntegerType):
                yield op


def _dispatch(function: llvm.FuncOp, cv: Converter) -> None:
    cv.loc, type, table = function.loc, function.function_type, cv.symbols.around(function)

    def define(suffix: str, type: llvm.FuncType, body: Region, **fields: object) -> str:
        name = table.unused_name(f"{function.sym_name}.{suffix}")
        made = llvm.FuncOp.build(cv.loc, sym_name=name, function_type=type, linkage="internal", body=body, **fields)
        table.block.insert(made, function)
        table.add(made)
        cv.move_to(body.entry)
        return name

    # Most of a descriptor is not used, since its type says the same. The end of the range is not needed either.
    used = [at for at, parameter in enumerate(function.body.entry.args) if at == 0 or (at > 1 and parameter.uses)]
    record, index = llvm.StructType(tuple(type.inputs[at] for at in used)), type.inputs[0]
    assert isinstance(index, IntegerType)
    body = define("body", type, function.body.take(), arg_attrs=function.arg_attrs, always_inline=True)

    entry = define("entry", _ENTRY_TYPE, Region(Block(_ENTRY_TYPE.inputs)))
    address, number = cv.block.args
    loaded = {at: cv.load(cv.gep(address, record, 0, field), type.inputs[at]) for field, at in enumerate(used)}
    loaded[0] = cv.like(llvm.AddOp, loaded[0], resize(cv, number, index, signed=True))
    loaded[1] = cv.like(llvm.AddOp, loaded[0], cv.constant(1, index))
    cv.call(body, [loaded.get(at) or cv.value(llvm.UndefOp, (), input) for at, input in enumerate(type.inputs)])
    cv.insert(llvm.ReturnOp(cv.loc))

    function.set_attr(TASKS, None)
    function.set_attr("arg_attrs", None)
    cv.move_to(function.body.insert(Block(type.inputs)))
    arguments, address = cv.block.args, cv.alloca(record)
    for field, at in enumerate(used):
        cv.store(arguments[at], cv.gep(address, record, 0, field))
    count = resize(cv, cv.like(llvm.SubOp, arguments[1], arguments[0]), I64, signed=True)
    cv.call(
        TASK_RUNNER, [cv.value(llvm.AddressOfOp, (), llvm.PTR, {"global_name": SymbolRefAttr(entry)}), address, count]
    )
    cv.insert(llvm.ReturnOp(cv.loc))
