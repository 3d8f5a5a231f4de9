"""Deep copies of ops and regions."""

from __future__ import annotations

from lowerdeck.ir.operation import Block, Operation, OpT, Region, Value


class Cloner:
    """Copies refer to what `values` maps their operands to; each value copied is added to it."""

    def __init__(self, values: dict[Value, Value] | None = None) -> None:
        self.values = {} if values is None else values
        self._blocks: dict[Block, Block] = {}

    def op(self, original: OpT) -> OpT:
        copies: list[tuple[Operation, Operation]] = []
        copy = self._op(original, copies)
        self._connect(copies)
        return copy

    def region(self, original: Region) -> Region:
        copies: list[tuple[Operation, Operation]] = []
        copy = self._region(original, copies)
        self._connect(copies)
        return copy

    def _op(self, original: OpT, copies: list[tuple[Operation, Operation]]) -> OpT:
        regions = [self._region(region, copies) for region in original.regions]
        successors = [self._blocks.get(block, block) for block in original.successors]
        copy = type(original)(
            original.loc, (), original.result_types, original.attrs, regions, successors, original.segments
        )
        self.values.update(zip(original.results, copy.results, strict=True))
        copies.append((original, copy))
        return copy

    def _region(self, original: Region, copies: list[tuple[Operation, Operation]]) -> Region:
        region = Region()
        for block in original.blocks:
            self._blocks[block] = copy = region.insert(Block(block.arg_types))
            self.values.update(zip(block.args, copy.args, strict=True))
        for block in original.blocks:
            for op in block.ops:
                self._blocks[block].insert(self._op(op, copies))
        return region

    def _connect(self, copies: list[tuple[Operation, Operation]]) -> None:
        # Operands come last because a block may use a value that a later block defines.
        for original, copy in copies:
            copy.set_operands([self.values.get(operand, operand) for operand in original.operands])
