"""convert-scf-to-openmp. A loop with reductions is converted only if the identity of each is known."""

from __future__ import annotations

from lowerdeck.analysis.combiners import kind_of, neutral
from lowerdeck.analysis.placement import is_on_host
from lowerdeck.dialects import arith, llvm, memref, omp, scf
from lowerdeck.dialects.llvm.types import VALUE
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.cloning import Cloner
from lowerdeck.ir.dense import constant_attr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Block, Operation, Region, Value, frame_around
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I32, I64
from lowerdeck.passes.base import Context, Pass, option
from lowerdeck.passes.concurrency.regions import define_near
from lowerdeck.rewrite.inlining import splice


class ConvertScfToOpenMP(Pass, name="convert-scf-to-openmp"):
    """Turns each scf.parallel into an omp.wsloop in an omp.parallel."""

    num_threads: int = option(default=0, help="the size of each team; 0 leaves it to the runtime")

    needs_symbol_table = True

    def run(self, root: Operation, context: Context) -> None:
        for loop in [op for op in root.walk() if isinstance(op, scf.ParallelOp) and is_on_host(op)]:
            kinds = [_kind(region.entry) for region in loop.body.entry.terminator.regions]
            if None in kinds:
                reason = "OpenMP needs a sum, a product, an extreme or a bitwise op, on one of LLVM's types"
                context.remark("not_threaded", f"this loop stays as it is: for a reduction, {reason}", loop.loc)
            else:
                self._convert(loop, [kind for kind in kinds if kind], context.symbols)

    def _convert(self, loop: scf.ParallelOp, kinds: list[str], symbols: SymbolTables) -> None:
        b, body, end = Builder.ahead_of(loop), loop.body.entry, loop.body.entry.terminator
        names = [_declare(loop, region, kind, symbols) for region, kind in zip(end.regions, kinds, strict=True)]
        variables = [_variable(b, init) for init in loop.init_vals]
        size = _constant(b, self.num_threads, I32) if self.num_threads > 0 else None
        team = b.build(omp.ParallelOp, num_threads=size, body=Region(Block()))
        results = [b.value(llvm.LoadOp, (each,), type) for each, type in zip(variables, loop.result_types, strict=True)]

        b.move_to(team.body.entry)
        reductions = {"reduced": variables, "reduction_syms": names, "reduction_byref": [0] * len(names)}
        shared = b.build(omp.WsloopOp, body=Region(Block([llvm.PTR] * len(names))), **(reductions if names else {}))
        b.insert(omp.TerminatorOp(b.loc))
        b.move_to(shared.body.entry)
        bounds = [bound for group in loop.bounds for bound in group]
        b.build(omp.LoopNestOp, bounds=bounds, collapse=len(body.args), body=loop.body.take())

        b.move_to(body, end)
        for private, value, region in zip(shared.body.entry.args, end.operands, end.regions, strict=True):
            combined = splice(region.entry, [b.value(llvm.LoadOp, (private,), value.type), value], body, end)
            b.insert(llvm.StoreOp(end.loc, (combined.operands[0], private)))
        end.erase()
        b.move_to(body)
        if any(isinstance(op, memref.AllocaOp) for each in body.ops for op in each.walk()):
            scope = Block()
            body.move_ops(scope)
            scope.insert(memref.AllocaScopeReturnOp(b.loc))
            b.build(memref.AllocaScopeOp, body=Region(scope))
        b.insert(omp.YieldOp(b.loc))
        loop.replace(results)


def _constant(b: Builder, number: int | float, type: Type) -> Value:
    return b.value(llvm.ConstantOp, (), type, {"value": constant_attr(number, type)})


def _variable(b: Builder, init: Value) -> Value:
    frame = frame_around(b.block)
    with b.at(frame, frame.first):
        address = b.build(llvm.AllocaOp, size=_constant(b, 1, I64), element_type=init.type, result=llvm.PTR).result
    b.insert(llvm.StoreOp(b.loc, (init, address)))
    return address


def _kind(combiner: Block) -> str | None:
    """As vector.reduction names it."""
    *ops, end = combiner.ops
    arguments = set(combiner.args)
    if not ops or set(ops[0].operands) != arguments or ops[-1].results != end.operands:
        return None
    if not VALUE.accepts(combiner.args[0].type):
        return None
    if len(ops) == 1:
        return kind_of(ops[0])
    test, choice, *others = ops
    if others or not isinstance(test, arith.CmpIOp | arith.CmpFOp) or not isinstance(choice, arith.SelectOp):
        return None
    order = test.predicate[1:]
    if (
        order not in ("lt", "le", "gt", "ge")
        or set(choice.operands[1:]) != arguments
        or choice.operands[0].op is not test
    ):
        return None
    extreme = "min" if (order[0] == "l") == (choice.operands[1] is test.operands[0]) else "max"
    return f"{extreme}imumf" if isinstance(test, arith.CmpFOp) else f"{extreme}{test.predicate[0]}i"


def _declare(loop: Operation, region: Region, kind: str, symbols: SymbolTables) -> str:
    type, combiner = region.entry.args[0].type, Cloner().region(region)
    b = Builder(loop.loc, Block([type]))
    b.insert(omp.YieldOp(b.loc, [_constant(b, neutral(kind, type), type)]))
    end = combiner.entry.terminator
    end.erase()
    combiner.entry.insert(omp.YieldOp(end.loc, end.operands))
    fields = {"type": type, "initializer": Region(b.block), "combiner": combiner}
    return define_near(loop, symbols, omp.DeclareReductionOp, "__scf_reduction", **fields).sym_name
