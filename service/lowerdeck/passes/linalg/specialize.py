"""linalg.generic as the named op that it spells out.

Each likely named op is built and compared with it: the same subscripts, the reductions in the same order, and the same
body but for the order of commutative operands. Parallel loops change their order only if no buffers overlap.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lowerdeck.analysis.dependences import Dependences
from lowerdeck.dialects import linalg
from lowerdeck.dialects.linalg.contractions import Matmul
from lowerdeck.dialects.linalg.elementwise import CopyOp, FillOp, Function
from lowerdeck.dialects.linalg.named import Named
from lowerdeck.dialects.linalg.scalars import CAST, build_body
from lowerdeck.dialects.linalg.structured import MAPS, MEMOIZED_MAPS, elements_of, rank_of
from lowerdeck.ir.affine import AffineDim, Simplifier
from lowerdeck.ir.builder import Builder
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Block, Effect, Operation, Region, Value
from lowerdeck.passes.base import Context, Pass
from lowerdeck.passes.linalg.convolutions import PRODUCTS, step_attrs
from lowerdeck.passes.linalg.overlaps import check_overlaps
from lowerdeck.passes.linalg.subscripts import linear_subscripts
from lowerdeck.passes.refusal import Refusal, remarking
from lowerdeck.syntax.kinds import I64_ARRAY, EnumAttr
from lowerdeck.syntax.registry import OPS

_MAX_BODY = 10  # no named op's is longer
_FUNCTIONS = [definition for definition in OPS.values() if issubclass(definition, Function)]
_ROWS: dict[type[Named], str] = {each: each.row for each in OPS.values() if issubclass(each, Matmul)}
_ROWS.update({each: each.row for each in PRODUCTS})
_CASTS: list[dict[str, Attribute]] = [{}, {"cast": CAST.wrap("cast_unsigned")}]

# The op, its inputs, its attributes, and the generic op's loop for each of its own.
Candidate = tuple[type[linalg.Structured], Sequence[Value], dict[str, Attribute], Sequence[int]]


class SpecializeGenericOps(Pass, name="linalg-specialize-generic-ops"):
    """Rewrites each linalg.generic that spells out a named op as that op."""

    def run(self, root: Operation, context: Context) -> None:
        dependences = Dependences(context.symbols)
        for op in root.walk():
            if isinstance(op, linalg.GenericOp):
                with remarking(context, "specialized", op):
                    specialize(op, dependences)


def specialize(op: linalg.GenericOp, dependences: Dependences) -> Operation:
    tags = {key: attr for key, attr in op.attrs.items() if key not in (*op.signature.attrs, MEMOIZED_MAPS)}
    body = op.body.entry.ops[:-1]
    is_simple = len(body) <= _MAX_BODY and all(each.effects is Effect.NONE and not each.regions for each in body)
    for definition, ins, attrs, loops in _candidates(op) if is_simple and len(op.outs) == 1 else ():
        if list(loops) != sorted(loops):
            check_overlaps(op, dependences)
        segments = (len(ins), 1) if issubclass(definition, Named) else ()
        operands = (*ins, *op.outs)
        new = definition(
            op.loc, operands, op.result_types, attrs, (Region(Block(elements_of(operands))),), (), segments
        )
        if _completed(new) and _meaning(new, loops) == _meaning(op, range(len(op.iterators()))):
            new.attrs = {**{key: tags[key] for key in tags if key not in new.signature.attrs}, **new.attrs}
            op.replace(Builder.ahead_of(op).insert(new).results)
            return new
        for inner in new.walk():
            inner.set_operands(())
    raise Refusal("no named op has its indexing maps and its body")


def _completed(op: linalg.Structured) -> bool:
    """Builds the body. Returns whether the op is valid."""
    try:
        op.verify()
        build_body(op, op.compute if isinstance(op, Named) else lambda _, elements: elements[0])
    except CompileError:
        return False
    return True


def _meaning(op: linalg.Structured, loops: Sequence[int]) -> object:
    """Equal for two ops that compute the same. Loop i is called `loops[i]`."""
    block, names = op.body.entry, [AffineDim(loop) for loop in loops]
    if sorted(loops) != list(range(len(op.iterators()))):
        return op
    accesses = [
        (operand, tuple(Simplifier().expr(at.substitute(names)) for at in map.results))
        for operand, map in zip(op.operands, op.maps(), strict=True)
    ]

    def term(value: Value) -> object:
        if value in block.args:
            position = block.args.index(value)
            is_scalar = op.operands[position].type is value.type
            return term(op.operands[position]) if is_scalar else (position >= op.input_count, accesses[position])
        if value.op is None or value.constant is not None or value.block is not block:
            return value.constant or value
        attrs = {
            (key, attr)
            for key, attr in value.op.attrs.items()
            if not (isinstance(attr, EnumAttr) and attr.cases == ("none",))
        }
        operands = [term(operand) for operand in value.op.operands]
        return type(value.op), value.type, frozenset(attrs), (frozenset if value.op.is_commutative else tuple)(operands)

    reduced = [loop for loop in loops if AffineDim(loop) not in accesses[-1][1]]
    sizing = {access for access in accesses if access[1]}  # a pooling's window is not read, but sizes its loops
    return term(block.terminator.operands[0]), sizing, accesses[-1], reduced


def _candidates(op: linalg.GenericOp) -> Iterator[Candidate]:
    maps, yielded = op.maps(), op.body.entry.terminator.operands[0]
    if (kept := maps[-1].projected_dims) is None:
        return
    if not maps[-1].is_permutation:
        yield from _products(op, kept) if len(op.ins) in (2, 4) else ()
        return
    if yielded.block is not op.body.entry:
        yield FillOp, [yielded], {}, kept
    if len(op.ins) == 1:
        yield FillOp, op.ins, {}, kept
        yield from ((CopyOp, op.ins, cast, kept) for cast in _CASTS if rank_of(op.ins[0]) == len(kept))
        if (source := maps[0].projected_dims) is not None and len(source) == len(kept):
            yield linalg.TransposeOp, op.ins, {"permutation": I64_ARRAY.wrap([*map(source.index, kept)])}, kept
        elif source is not None:
            added = [dim for dim, loop in enumerate(kept) if loop not in source]
            yield linalg.BroadcastOp, op.ins, {"dimensions": I64_ARRAY.wrap(added)}, kept
    for definition in _FUNCTIONS:
        if definition.takes == len(op.ins):
            yield from ((definition, ins, {}, kept) for ins in dict.fromkeys((op.ins, op.ins[::-1])))


def _products(op: linalg.GenericOp, kept: Sequence[int]) -> Iterator[Candidate]:
    maps = op.maps()
    reduced = [loop for loop in range(maps[0].dims) if loop not in kept]
    image = linear_subscripts(maps[0])
    for definition, row in _ROWS.items():
        letters, first, _, last = row.replace(":", "").split()
        summed, last = [letter for letter in letters if letter.isupper()], last.strip("-")
        if image is None or (definition.takes, len(first), len(last), len(summed)) != (
            len(op.ins),
            len(image),
            len(kept),
            len(reduced),
        ):
            continue
        loop = dict(zip((*last, *summed), (*kept, *reduced), strict=True))
        loops = [loop[letter] for letter in letters]
        if issubclass(definition, Matmul):
            names = [AffineDim(loops.index(each)) for each in range(len(loops))]
            for ins, own in ((op.ins, maps), (op.ins[::-1], [maps[1], maps[0], maps[2]])):
                renamed = MAPS.wrap([map.substitute(names, len(loops)) for map in own])
                yield from ((definition, ins, {"indexing_maps": renamed, **cast}, loops) for cast in _CASTS)
            continue
        windows = [(axis, image[first.index(axis)].strides) for axis in "dhw" if axis in first]
        strides, dilations = ([by.get(loop[case(axis)], 1) for axis, by in windows] for case in (str.lower, str.upper))
        yield definition, op.ins, step_attrs(definition, strides, dilations), loops
