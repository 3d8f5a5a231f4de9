"""The ops that multiply and accumulate."""

from __future__ import annotations

from lowerdeck.dialects.arith.base import FASTMATH, FASTMATH_FORMAT
from lowerdeck.dialects.vector.base import (
    KIND,
    LANES,
    Maskable,
    Pure,
    Shape,
    shape_of,
    shaped,
    verify_kind,
    verify_same_element,
    verify_type,
)
from lowerdeck.ir.attributes import ArrayAttr, DictionaryAttr, StringAttr, spell_dictionary
from lowerdeck.ir.constraints import ANY_FLOAT, ANY_VECTOR, INTEGER_OR_INDEX, Constraint, element_of, same_as
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operand, OptionalOperand, Result
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import FloatType, VectorType, scalar_of
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import AFFINE_MAP, BOOLEAN, I64_ARRAY, I64_ATTR, NO_FLAGS, ArrayOf, Enum
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

_ITERATOR = Enum("vector.iterator_type", ("parallel", "reduction"))
_FACTOR = INTEGER_OR_INDEX | ANY_FLOAT
_FLOATS = Constraint("a vector of floats", lambda t: isinstance(t, VectorType) and isinstance(t.element, FloatType))


class FMAOp(Pure, name="vector.fma"):
    """Multiplies and adds, element by element."""

    lhs = Operand(_FLOATS)
    rhs = Operand(same_as("lhs"))
    acc = Operand(same_as("lhs"))
    result = Result(same_as("lhs"))
    format = "$lhs , $rhs , $acc attr-dict : type($lhs)"


class ReductionOp(Maskable, name="vector.reduction"):
    """Combines the elements of a 1-D vector, and an accumulator if there is one."""

    kind = Attr(KIND)
    source = Operand(ANY_VECTOR)
    acc = OptionalOperand(element_of("source"))
    fastmath = Attr(FASTMATH, default=NO_FLAGS)
    result = Result(element_of("source"))
    format = f"$kind , $source (? , $acc ?) {FASTMATH_FORMAT} attr-dict : type($source) into type($result)"

    def verify_shapes(self) -> None:
        if len(shape_of(self.source)) > 1:
            raise self.error(f"takes at most one dimension, not {self.source.type}", hint="use vector.multi_reduction")
        verify_kind(self, self.kind, self.result.type)

    def mask_shape(self) -> Shape:
        return shape_of(self.source)


class MultiReductionOp(Maskable, name="vector.multi_reduction"):
    """Combines the elements along some dimensions with an accumulator."""

    kind = Attr(KIND)
    source = Operand(LANES)
    acc = Operand(same_as("result"))
    reduction_dims = Attr(I64_ARRAY)
    result = Result()
    format = "$kind , $source , $acc attr-dict $reduction_dims : type($source) to type($result)"

    @property
    def kept_dims(self) -> Shape:
        reduced = set(self.reduction_dims)
        return tuple(dim for dim in range(len(shape_of(self.source))) if dim not in reduced)

    def verify_shapes(self) -> None:
        source, kept = self.source.type_as(VectorType), self.kept_dims
        if len(kept) + len(self.reduction_dims) != source.rank:
            raise self.error(f"needs distinct dimensions of {source} to reduce, not {list(self.reduction_dims)}")
        verify_type(self, "a result", self.result.type, shaped([source.shape[dim] for dim in kept], source.element))
        verify_kind(self, self.kind, source)

    def mask_shape(self) -> Shape:
        return shape_of(self.source)


class ScanOp(Pure, name="vector.scan"):
    """The running results of combining the elements along one dimension, and the last of them."""

    kind = Attr(KIND)
    source = Operand(LANES)
    initial_value = Operand(ANY_VECTOR)
    reduction_dim = Attr(I64_ATTR)
    inclusive = Attr(BOOLEAN)
    result = Result(same_as("source"))
    accumulated_value = Result(same_as("initial_value"))
    format = "$kind , $source , $initial_value attr-dict : type($source) , type($initial_value)"
    printed_as = ("dest", "accumulated_value")

    def verify_shapes(self) -> None:
        source, dim = self.source.type_as(VectorType), self.reduction_dim
        if not 0 <= dim < source.rank:
            raise self.error(f"cannot scan dimension {dim} of {source}")
        expected = VectorType(source.shape[:dim] + source.shape[dim + 1 :], source.element)
        verify_type(self, "an initial value", self.initial_value.type, expected)
        verify_kind(self, self.kind, source)


class _ProductType(Element):
    def parse(self, parser: Parser, state: OpState) -> None:
        lhs, rhs = state.types["lhs"][0], state.types["rhs"][0]
        if not isinstance(lhs, VectorType):
            raise parser.error(f"an outer product starts with a vector, not with {lhs}", state.loc.token)
        columns = rhs if isinstance(rhs, VectorType) else VectorType((), rhs)
        scalable = (*lhs.scalable, *(lhs.rank + dim for dim in columns.scalable))
        state.types["result"] = (VectorType(lhs.shape + columns.shape, lhs.element, scalable),)

    def print(self, printer: Printer, op: Operation) -> str:
        return ""


class OuterProductOp(Maskable, name="vector.outerproduct"):
    """Multiplies each element of a vector by another vector or by a scalar, and combines that with an accumulator."""

    lhs = Operand(LANES)
    rhs = Operand()
    acc = OptionalOperand(same_as("result"))
    kind = Attr(KIND, default="add")
    result = Result(LANES)
    format = ("$lhs , $rhs (? , $acc ?) attr-dict : type($lhs) , type($rhs)", _ProductType())

    def verify_shapes(self) -> None:
        if any(isinstance(type, VectorType) and type.rank != 1 for type in (self.lhs.type, self.rhs.type)):
            raise self.error(f"takes 1-D vectors, not {self.lhs.type} and {self.rhs.type}")
        verify_same_element(self, self.lhs, self.rhs)
        expected = VectorType(shape_of(self.lhs) + shape_of(self.rhs), scalar_of(self.lhs.type))
        verify_type(self, "a result", self.result.type, expected)
        verify_kind(self, self.kind, expected)

    def mask_shape(self) -> Shape:
        return shape_of(self.result)


class _Trait(Element):
    """The leading dictionary, in which iterator types are strings."""

    keys = ("indexing_maps", "iterator_types", "kind")

    def parse(self, parser: Parser, state: OpState) -> None:
        at, trait = parser.pos, parser.attribute()
        if not isinstance(trait, DictionaryAttr):
            raise parser.error("expected a dictionary with indexing_maps and iterator_types", at)
        state.attrs.update(trait.entries)
        if isinstance(iterators := state.attrs.get("iterator_types"), ArrayAttr):
            state.attrs["iterator_types"] = ArrayAttr(tuple(map(self._iterator, iterators.items)))

    @staticmethod
    def _iterator(item: Attribute) -> Attribute:
        return _ITERATOR.wrap(item.value) if isinstance(item, StringAttr) and item.value in _ITERATOR.cases else item

    def print(self, printer: Printer, op: ContractOp) -> str:
        iterators = ArrayAttr(tuple(StringAttr(name) for name in op.iterator_types))
        return spell_dictionary(zip(self.keys, (op.attrs["indexing_maps"], iterators, KIND.wrap(op.kind)), strict=True))


class ContractOp(Maskable, name="vector.contract"):
    """Sums products of two vectors' elements into an accumulator, by indexing maps, as in a matmul."""

    lhs = Operand(LANES)
    rhs = Operand(LANES)
    acc = Operand(same_as("result"))
    indexing_maps = Attr(ArrayOf(AFFINE_MAP))
    iterator_types = Attr(ArrayOf(_ITERATOR))
    kind = Attr(KIND, default="add")
    result = Result()
    format = (_Trait(), "$lhs , $rhs , $acc attr-dict : type($lhs) , type($rhs) into type($result)")

    @property
    def operand_dims(self) -> list[Shape]:
        """For each operand, the iterator that runs along each of its dimensions."""
        return [map.projected_dims or () for map in self.indexing_maps]

    def mask_shape(self) -> Shape:
        """The number of steps of each iterator."""
        sizes: dict[int, int] = {}
        for operand, dims in zip(self.operands, self.operand_dims, strict=True):
            for dim, size in zip(dims, shape_of(operand), strict=True):
                if sizes.setdefault(dim, size) != size:
                    raise self.error(f"gives the iterator d{dim} two sizes, {sizes[dim]} and {size}")
        return tuple(sizes[dim] for dim in sorted(sizes))

    def verify_shapes(self) -> None:
        verify_same_element(self, self.lhs, self.rhs)
        element, iterators = scalar_of(self.lhs.type), self.iterator_types
        if not _FACTOR.accepts(element):
            raise self.error(f"takes elements that are {_FACTOR.description}, not {element}")
        verify_kind(self, self.kind, self.result.type)
        if len(self.indexing_maps) != 3:
            raise self.error(f"needs an indexing map for each of its 3 operands, not {len(self.indexing_maps)}")
        for operand, map, dims in zip(self.operands, self.indexing_maps, self.operand_dims, strict=True):
            rank = len(shape_of(operand))
            if (map.dims, map.symbols, len(map.results), len(dims)) != (len(iterators), 0, rank, rank):
                wanted = f"from {count(len(iterators), 'iterator')} to {rank} distinct ones"
                raise self.error(f"needs a map {wanted} for {operand.type}, not {map}")
        lhs, rhs, acc = (set(dims) for dims in self.operand_dims)
        if len(lhs | rhs) != len(iterators):
            raise self.error("has an iterator that runs along neither of the vectors that it multiplies")
        reductions = {dim for dim, name in enumerate(iterators) if name == "reduction"}
        if not reductions & lhs & rhs:
            raise self.error("needs a reduction that runs along both vectors", hint="use vector.outerproduct")
        sizes = self.mask_shape()
        for dim, name in enumerate(iterators):
            if (dim in acc) == (dim in reductions) and sizes[dim] != 1:
                raise self.error(f"has the {name} iterator d{dim} {'in' if dim in acc else 'missing from'} its result")
        if self.result.type is VectorType((), scalar_of(self.result.type)):
            raise self.error(f"gives a scalar when every dimension is reduced, not {self.result.type}")
