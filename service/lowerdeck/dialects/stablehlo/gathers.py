"""Gathers and scatter. They describe their slices in the same way, under different names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from lowerdeck.dialects.stablehlo.base import HloOp, RegionOp, body
from lowerdeck.dialects.stablehlo.syntax import INTEGER_LIST, Struct
from lowerdeck.dialects.stablehlo.types import (
    INTEGER_TENSOR,
    SHAPE_TENSOR,
    TENSOR,
    element_of,
    rank_of,
    shape_of,
    shapes_agree,
    sizes_agree,
    spell_shape,
)
from lowerdeck.ir.diagnostics import CompileError
from lowerdeck.ir.fields import Attr, Operand, Operands, Result, Results
from lowerdeck.ir.layouts import Extent
from lowerdeck.ir.operation import Value
from lowerdeck.syntax.kinds import BOOLEAN, I64_ATTR

T = TypeVar("T")


class GatherDimensions(NamedTuple):
    offset_dims: tuple[int, ...] = ()
    collapsed_slice_dims: tuple[int, ...] = ()
    operand_batching_dims: tuple[int, ...] = ()
    start_indices_batching_dims: tuple[int, ...] = ()
    start_index_map: tuple[int, ...] = ()
    index_vector_dim: int = 0


class ScatterDimensions(NamedTuple):
    update_window_dims: tuple[int, ...] = ()
    inserted_window_dims: tuple[int, ...] = ()
    input_batching_dims: tuple[int, ...] = ()
    scatter_indices_batching_dims: tuple[int, ...] = ()
    scatter_dims_to_operand_dims: tuple[int, ...] = ()
    index_vector_dim: int = 0


class Slicing(NamedTuple):
    """The dimension numbers of a gather or a scatter. "The slices" are a gather's result or a scatter's updates."""

    window: tuple[int, ...]  # the dimensions of the slices that run along one slice
    collapsed: tuple[int, ...]  # those of the operand where a slice has one element, and no dimension
    operand_batching: tuple[int, ...]
    indices_batching: tuple[int, ...]
    starts: tuple[int, ...]  # the dimension of the operand for each component of an index vector
    vector: int  # the dimension of the indices that holds those components

    def windows(self, operand_rank: int) -> dict[int, int]:
        """For each dimension of the operand that the slices keep, its place in them."""
        dropped = {*self.collapsed, *self.operand_batching}
        return dict(zip((i for i in range(operand_rank) if i not in dropped), self.window, strict=True))

    def batches(self, indices_rank: int) -> dict[int, int]:
        """For each dimension of the indices but the vector's, its place in the slices."""
        dimensions, window = [i for i in range(indices_rank) if i != self.vector], set(self.window)
        places = (i for i in range(len(dimensions) + len(window)) if i not in window)
        return dict(zip(dimensions, places, strict=True))

    def shape(self, indices_shape: Sequence[T], slice_sizes: Sequence[T]) -> list[T]:
        """That of the slices."""
        sizes = {place: indices_shape[i] for i, place in self.batches(len(indices_shape)).items()}
        sizes.update((place, slice_sizes[i]) for i, place in self.windows(len(slice_sizes)).items())
        return [sizes[place] for place in range(len(sizes))]


class _SlicingOp(HloOp):
    """The verifier names gather's constraints, which `renumbered` turns into the op's own."""

    renumbered: ClassVar[Mapping[str, str]] = {}

    def _own(self, constraint: str) -> str:
        return self.renumbered.get(constraint, f"{constraint} of gather") if self.renumbered else constraint

    def _verify_slicing(self, numbers: GatherDimensions | ScatterDimensions, operand: Value, indices: Value) -> None:
        slicing, name, own = Slicing(*numbers), dict(zip(Slicing._fields, numbers._fields, strict=True)), self._own
        window, collapsed, operand_batching, indices_batching, starts, vector = slicing
        rank, indices_rank = rank_of(operand), rank_of(indices)
        if (listed := len(window + collapsed + operand_batching)) != rank:
            lists = f"'{name['window']}', '{name['collapsed']}' and '{name['operand_batching']}'"
            raise self.broken(own("C1"), f"needs {lists} to list {rank} dimensions in all, not {listed}")
        if not 0 <= vector <= indices_rank:
            raise self.broken(own("C2"), f"needs an 'index_vector_dim' from 0 to {indices_rank}, not {vector}")
        if (components := (*shape_of(indices), 1)[vector]) is not None:
            self.require_length(own("C3"), name["starts"], starts, components)
        self.require_unique(own("C4"), name["window"], window)
        self.require_unique(
            own("C6"), f"{name['collapsed']} + {name['operand_batching']}", collapsed + operand_batching
        )
        self.require_unique(own("C13"), name["indices_batching"], indices_batching)
        self.require_unique(own("C18"), f"{name['starts']} + {name['operand_batching']}", starts + operand_batching)
        for constraint, field in (("C4", "window"), ("C7", "collapsed"), ("C10", "operand_batching")):
            dimensions = list(getattr(slicing, field))
            self.require(dimensions == sorted(dimensions), own(constraint), f"needs '{name[field]}' to be sorted")
        for constraint, field, bound in (
            ("C5", "window", len(window) + indices_rank - (vector < indices_rank)),
            ("C8", "collapsed", rank),
            ("C11", "operand_batching", rank),
            ("C14", "indices_batching", indices_rank),
            ("C19", "starts", rank),
        ):
            self.require_in_range(own(constraint), name[field], getattr(slicing, field), bound)
        self.require(vector not in indices_batching, own("C15"), "cannot batch over its 'index_vector_dim'")
        self.require_length(own("C16"), name["indices_batching"], indices_batching, len(operand_batching))
        for i, j in zip(operand_batching, indices_batching, strict=True):
            if not sizes_agree(shape_of(operand)[i], shape_of(indices)[j]):
                pair = f"dimension {i} of {operand.type} with dimension {j} of {indices.type}"
                raise self.broken(own("C17"), f"needs batching dimensions of equal sizes, but pairs {pair}")


class Gather(_SlicingOp):
    operand = Operand(TENSOR)
    start_indices = Operand(INTEGER_TENSOR)
    dimension_numbers = Attr(Struct("stablehlo.gather", GatherDimensions))
    indices_are_sorted = Attr(BOOLEAN, default=False)
    result = Result(TENSOR)

    @property
    def slicing(self) -> Slicing:
        return Slicing(*self.dimension_numbers)

    def _verify_result(self, slice_sizes: Sequence[Extent]) -> None:
        shape = self.slicing.shape(shape_of(self.start_indices), slice_sizes)
        self.require_shape(self._own("C22"), self.result, shape)
        self.require_element(self._own("C23"), self.result, element_of(self.operand))


class GatherOp(Gather, name="stablehlo.gather"):
    """Slices of a tensor, from starts that are clamped so that each slice fits."""

    slice_sizes = Attr(INTEGER_LIST)

    def verify(self) -> None:
        self._verify_slicing(self.dimension_numbers, self.operand, self.start_indices)
        sizes, slicing = self.slice_sizes, self.slicing
        self.require_length("C20", "slice_sizes", sizes, rank_of(self.operand))
        if min(sizes, default=0) < 0 or not all(map(_fits, sizes, shape_of(self.operand))):
            raise self.broken("C21", f"cannot take slices of {list(sizes)} from {self.operand.type}")
        for constraint, role, dropped in (
            ("C9", "collapsed", slicing.collapsed),
            ("C12", "batching", slicing.operand_batching),
        ):
            for i in dropped:
                self.require(sizes[i] <= 1, constraint, f"has the slice size {sizes[i]} in the {role} dimension {i}")
        self._verify_result(sizes)


def _numbering(pairs: str) -> dict[str, str]:
    return {f"C{pair.partition(':')[0]}": f"C{pair.partition(':')[2]}" for pair in pairs.split()}


class DynamicGatherOp(Gather, name="stablehlo.dynamic_gather"):
    """A gather whose slice sizes are an operand."""

    slice_sizes = Operand(SHAPE_TENSOR)
    renumbered = _numbering("1:1 2:2 3:3 4:4 5:5 6:6 7:6 8:7 18:9 19:10 22:13 23:14")

    def verify(self) -> None:
        self._verify_slicing(self.dimension_numbers, self.operand, self.start_indices)
        self.require_shape("C11", self.slice_sizes, [rank_of(self.operand)], "'slice_sizes'")
        self._verify_result([None] * rank_of(self.operand))


class ScatterOp(RegionOp, _SlicingOp, name="stablehlo.scatter"):
    """Combines updates into slices of one or more tensors. An update that falls outside is dropped."""

    values = Operands(TENSOR)  # the inputs, the indices, and the updates for each input
    scatter_dimension_numbers = Attr(Struct("stablehlo.scatter", ScatterDimensions))
    indices_are_sorted = Attr(BOOLEAN, default=False)
    unique_indices = Attr(BOOLEAN, default=False)
    outputs = Results(TENSOR)
    update_computation = body()
    renumbered = _numbering("1:2 2:22 3:19 4:7 5:8 6:9 7:10 8:11 10:12 11:13 13:14 14:15 15:16 16:17 17:18 18:20 19:21")

    @property
    def slicing(self) -> Slicing:
        return Slicing(*self.scatter_dimension_numbers)

    def verify(self) -> None:
        count = len(self.outputs)
        if not count or len(self.values) != 2 * count + 1:
            raise self.broken("C5", "needs an input for each of its results, then indices, then updates for each input")
        inputs, indices, updates = self.values[:count], self.values[count], self.values[count + 1 :]
        self.require(INTEGER_TENSOR.accepts(indices.type), "I2", f"needs integer indices, not {indices.type}")
        self.require_same_shape("C1", *inputs)
        self.require_same_shape("C3", *updates)
        self._verify_slicing(self.scatter_dimension_numbers, inputs[0], indices)
        for input, update, output in zip(inputs, updates, self.outputs, strict=True):
            self.require_shape("C4", update, self.slicing.shape(shape_of(indices), [None] * rank_of(input)), "updates")
            for i, place in self.slicing.windows(rank_of(input)).items():
                if not _fits(shape_of(update)[place], shape_of(input)[i]):
                    raise self.broken("C4", f"cannot fit dimension {place} of {update.type} in {input.type}")
            self.require_element("C6", update, element_of(input), "updates")
            self.require_shape("C24", output, shape_of(input))

    def verify_regions(self) -> None:
        elements = list(map(element_of, self.values[: len(self.outputs)]))
        promoted = self.require_reducer("C23", "update_computation", self.update_computation, elements)
        for output, element in zip(self.outputs, promoted, strict=True):
            self.require_element("C25", output, element)


def _fits(window: Extent, size: Extent) -> bool:
    return window is None or size is None or window <= size


class TorchIndexSelectOp(HloOp, name="stablehlo.torch_index_select"):
    """Picks along one dimension, as NumPy's `take` does, with leading batch dimensions."""

    operand = Operand(TENSOR)
    index = Operand(INTEGER_TENSOR)
    dim = Attr(I64_ATTR)
    batch_dims = Attr(I64_ATTR)
    result = Result(TENSOR)

    @property
    def slicing(self) -> Slicing:
        """As a gather. Either attribute counts from the end if it is negative."""
        rank, index_rank = rank_of(self.operand), rank_of(self.index)
        dim = self.dim + rank * (self.dim < 0)
        batch = self.batch_dims + index_rank * (self.batch_dims < 0)
        if not (0 <= batch <= dim < rank and batch <= index_rank):
            raise self._out_of_range()
        after = dim + index_rank - batch
        window = (*range(batch, dim), *range(after, after + rank - dim - 1))
        return Slicing(window, (dim,), tuple(range(batch)), tuple(range(batch)), (dim,), index_rank)

    def _out_of_range(self) -> CompileError:
        given = f"dim = {self.dim} and batch_dims = {self.batch_dims}"
        hint = "'dim' is a dimension of the operand, and the batch dimensions of both operands come before it"
        return self.error(f"cannot have {given} for {self.operand.type} and {self.index.type}", hint=hint)

    def verify(self) -> None:
        slicing, shape, index_shape = self.slicing, shape_of(self.operand), shape_of(self.index)
        batch = len(slicing.operand_batching)
        if not shapes_agree(shape[:batch], index_shape[:batch]):
            raise self.error(f"needs equal batch sizes, but has {self.operand.type} and {self.index.type}")
        due, element = slicing.shape(index_shape, shape), element_of(self.operand)
        if not shapes_agree(due, shape_of(self.result)) or element_of(self.result) is not element:
            raise self.error(f"needs {element} in the shape {spell_shape(due)} as its result, not {self.result.type}")
