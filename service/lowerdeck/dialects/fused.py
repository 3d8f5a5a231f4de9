"""The fused dialect: what `form-kernels` makes of several linalg ops. It is ours, and upstream does not read it."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.mixed import Mixed, mixed, verify_mixed
from lowerdeck.ir.affine import DIVISIONS, AffineBinary, AffineConstant, AffineMap
from lowerdeck.ir.constraints import RANKED_MEMREF, RANKED_TENSOR
from lowerdeck.ir.fields import Attr, Bodies, Operands, Results
from lowerdeck.ir.interfaces import DestinationStyle
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Use, types_of
from lowerdeck.ir.types import INDEX, MemRefType, TensorType
from lowerdeck.syntax.kinds import AFFINE_MAP, FLAG, I64_ARRAY, I64_ATTR, ArrayOf
from lowerdeck.syntax.op import Op

POSITION = -1  # in `arrays`: the argument is the value of its map, and no array's element


class KernelOp(Op, DestinationStyle, name="fused.kernel"):
    """Parallel loops over rows, in each of which several stages run in turn. A stage is like a linalg.generic.

    `static_sizes` has the sizes of the rows' loops, and then of each stage's own: `loops` counts its parallel and its
    reduction loops. Each argument of a stage is an element of one of `arrays`, at one of `maps`, which are linear in
    the rows' and the stage's loops. The last arguments are the elements that it replaces. Arrays are numbered as the
    operands are; higher numbers are temporaries, of which each row has its own.
    """

    inputs = Operands(RANKED_TENSOR | RANKED_MEMREF)
    outputs = Operands(RANKED_TENSOR | RANKED_MEMREF)
    sizes = Operands(INDEX)
    static_sizes = Attr(I64_ARRAY)
    rows = Attr(I64_ATTR)
    loops = Attr(ArrayOf(I64_ARRAY))
    arrays = Attr(ArrayOf(I64_ARRAY))
    maps = Attr(ArrayOf(ArrayOf(AFFINE_MAP)))
    relaxed = Attr(FLAG, default=False)  # as `target.math` defines it
    tensors = Results(RANKED_TENSOR)
    stages = Bodies("one", "fused.yield")

    @property
    def effects(self) -> Effect:  # type: ignore[override]
        return Effect.NESTED if self.results else Effect.UNKNOWN

    @property
    def mixed_sizes(self) -> list[Mixed]:
        return mixed(self.static_sizes, self.sizes)

    def is_speculatable(self) -> bool:
        return False

    def effect_on(self, position: int) -> Effect:
        if position < len(self.inputs):
            return Effect.READ
        for stage, arrays in zip(self.stages, self.arrays, strict=True):
            if position in arrays[: -len(stage.entry.terminator.operands)]:
                return Effect.READ | Effect.WRITE
            if position in arrays:
                is_read = stage.entry.args[arrays.index(position)].uses
                return Effect.READ | Effect.WRITE if is_read else Effect.WRITE
        return Effect.NONE

    def destinations(self) -> Sequence[Use]:
        return [Use(self, len(self.inputs) + number) for number in range(len(self.results))]

    def is_elementwise(self, source: int, destination: int) -> bool:
        if len(self.stages) > 1 or any(self.loops[0]) or source >= len(self.inputs):
            return False
        return (
            len(
                {map for array, map in zip(self.arrays[0], self.maps[0], strict=True) if array in (source, destination)}
            )
            == 1
        )

    def verify(self) -> None:
        verify_mixed(self, "size", self.static_sizes, self.sizes)
        kinds = {type(each) for each in types_of((*self.inputs, *self.outputs))}
        if kinds not in ({TensorType}, {MemRefType}) or not self.outputs:
            raise self.error("needs an output, and either tensors or memrefs")
        if self.result_types != (types_of(self.outputs) if TensorType in kinds else ()):
            raise self.error("needs a result for each output that is a tensor")
        if not self.stages or {len(self.loops), len(self.arrays), len(self.maps)} != {len(self.stages)}:
            raise self.error("needs a stage, and 'loops', 'arrays' and 'maps' for each")
        counts = [self.rows, *(count for pair in self.loops for count in pair)]
        if {len(pair) for pair in self.loops} != {2} or min(counts) < 0 or sum(counts) != len(self.static_sizes):
            raise self.error("needs a size for each loop that 'rows' and 'loops' count")

    def verify_regions(self) -> None:
        known: dict[int, tuple[Type, int]] = {POSITION: (INDEX, 1)}
        for number, type in enumerate(types_of((*self.inputs, *self.outputs))):
            assert isinstance(type, TensorType | MemRefType)
            known[number] = type.element, type.rank
        for stage, loops, arrays, maps in zip(self.stages, self.loops, self.arrays, self.maps, strict=True):
            arguments, yielded = stage.entry.arg_types, stage.entry.terminator.operand_types
            if not yielded or {len(arrays), len(maps)} != {len(arguments)} or arguments[-len(yielded) :] != yielded:
                raise self.error("needs an array and a map for each argument, and a stage to yield its last ones")
            for number, (type, array, map) in enumerate(zip(arguments, arrays, maps, strict=True)):
                if number >= len(arguments) - len(yielded):
                    if array < len(self.inputs):
                        raise self.error("may write only its outputs and temporaries")
                    known.setdefault(array, (type, len(map.results)))
                if known.get(array) != (type, len(map.results)):
                    raise self.error(f"has no array {array} of {type} with rank {len(map.results)}")
                if map.symbols or map.dims != self.rows + sum(loops) or not is_linear(map):
                    raise self.error(f"needs a map that is linear in its stage's loops, not {map}")


class YieldOp(Op, name="fused.yield"):
    """Ends a stage with the elements that it writes."""

    values = Operands()
    parents = ("fused.kernel",)
    effects = Effect.NONE
    is_terminator = True


def is_linear(map: AffineMap) -> bool:
    binaries = (expr for result in map.results for expr in result.walk() if isinstance(expr, AffineBinary))
    return not any(
        expr.operator in DIVISIONS or (expr.operator == "*" and not isinstance(expr.rhs, AffineConstant))
        for expr in binaries
    )
