"""What the expansions share. They build with scf and arith, which are lowered afterwards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lowerdeck.dialects import arith, llvm, omp, scf
from lowerdeck.dialects.mixed import Mixed
from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Operation, Region, Value, replace_all_uses
from lowerdeck.ir.types import I32, I64, INDEX
from lowerdeck.passes.base import Context
from lowerdeck.passes.concurrency.regions import LoopBuilder
from lowerdeck.passes.conversion.to_llvm.converter import Converter, LoweringOptions


class TeamBuilder(LoopBuilder):
    def __init__(self, root: Operation, context: Context) -> None:
        super().__init__(root, context.symbols)
        self._converter = Converter(root, context, LoweringOptions())

    @property
    def cv(self) -> Converter:
        """A builder of llvm ops, at the same place."""
        self._converter.move_to(self.block, self.before)
        self._converter.loc = self.loc
        return self._converter

    def to_index(self, number: Value) -> Mixed:
        constant = number.constant_int
        return self.value(arith.IndexCastOp, (number,), INDEX) if constant is None else constant

    def from_index(self, number: Mixed, type: Type) -> Value:
        return self.value(arith.IndexCastOp, (self.index(number),), type)

    def thread(self) -> Mixed:
        return self.to_index(self.cv.call("omp_get_thread_num", [], I32)[0])

    def team_size(self) -> Mixed:
        return self.to_index(self.cv.call("omp_get_num_threads", [], I32)[0])

    def barrier(self) -> None:
        self.cv.call("GOMP_barrier", [])

    @contextmanager
    def holding(self, lock: str) -> Iterator[None]:
        """Locks of one name are one lock, across modules too."""
        table, name = self.cv.table, f".gomp_{lock}"
        if table.get(name) is None:
            fields = {"global_type": I64, "linkage": "weak", "value": IntegerAttr(0, I64), "alignment": 8}
            table.add(llvm.GlobalOp.build(self.loc, sym_name=name, **fields))
        address = self.build(llvm.AddressOfOp, global_name=name, result=llvm.PTR).result
        self.cv.call("GOMP_critical_name_start", [address])
        yield
        self.cv.call("GOMP_critical_name_end", [address])

    def inline(self, region: Region, arguments: Sequence[Value] = (), results: Sequence[Type] = ()) -> Sequence[Value]:
        """Moves an omp op's region here, and gives what it yields."""
        replace_all_uses(region.entry.args, arguments)
        region.entry.args.clear()
        for end in (block.terminator for block in region.blocks):
            if isinstance(end, omp.YieldOp | omp.TerminatorOp):
                Builder.ahead_of(end).insert(scf.YieldOp(end.loc, end.operands))
                end.erase()
        return self.build(scf.ExecuteRegionOp, outputs=list(results), body=region.take()).results
