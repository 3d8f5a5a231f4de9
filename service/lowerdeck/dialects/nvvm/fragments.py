"""The products that tensor cores make, and each lane's part of their matrices: its fragment.

The layouts are those of "Matrix Fragments for mma" in the PTX manual. One rule gives them all. A matrix is cut into
tiles of 8 rows, which are numbered down each column of tiles in turn. Four lanes share a row of a tile, and each has a
run of adjacent elements in it: a register's worth, or 2 in an accumulator. B is laid out as its transpose.

The manual leaves the layouts of `wmma` open, so the cpu device gives them the same ones.
"""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.dialects.llvm.types import StructType
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import BF16, F16, F32, F64, I8, I32, FloatType, IntegerType, VectorType

WARP_SIZE = 32
TILE_ROWS, LANES_IN_ROW = 8, 4

ELEMENTS: dict[str, IntegerType | FloatType] = {"f16": F16, "bf16": BF16, "tf32": F32, "f32": F32, "f64": F64}
ELEMENTS |= {"s32": I32, "s8": I8, "u8": I8, "s4": IntegerType(4), "u4": IntegerType(4)}
_REGISTERS: dict[str, Type] = {"f16": VectorType((2,), F16), "f32": F32, "f64": F64}  # the others are packed in i32


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"


class Family(NamedTuple):
    """The products of one type of multiplicand. Each shape has the first chip that makes it."""

    accumulators: tuple[str, ...]
    wmma: dict[Shape, int]
    mma: dict[Shape, int]


def _wide(chip: int) -> dict[Shape, int]:
    return dict.fromkeys((Shape(16, 16, 16), Shape(32, 8, 16), Shape(8, 32, 16)), chip)


_BYTES = Family(("s32",), _wide(72), {Shape(8, 8, 16): 75, Shape(16, 8, 16): 80, Shape(16, 8, 32): 80})
_NIBBLES = Family(("s32",), {}, {Shape(8, 8, 32): 75, Shape(16, 8, 32): 80, Shape(16, 8, 64): 80})
FAMILIES = {
    "f16": Family(("f16", "f32"), _wide(70), {Shape(16, 8, 8): 75, Shape(16, 8, 16): 80}),
    "bf16": Family(("f32",), _wide(80), {Shape(16, 8, 8): 80, Shape(16, 8, 16): 80}),
    "tf32": Family(("f32",), {Shape(16, 16, 8): 80}, {Shape(16, 8, 4): 80, Shape(16, 8, 8): 80}),
    "f64": Family(("f64",), {Shape(8, 8, 4): 80}, {Shape(8, 8, 4): 80}),
    "s8": _BYTES,
    "u8": _BYTES,
    "s4": _NIBBLES,
    "u4": _NIBBLES,
}


class Fragment(NamedTuple):
    """`role` is "a", "b" or "c", and `type` is PTX's name for the elements."""

    shape: Shape
    role: str
    type: str
    is_wmma: bool = False

    @property
    def sizes(self) -> tuple[int, int]:
        """The matrix's rows and columns."""
        m, n, k = self.shape
        return {"a": (m, k), "b": (k, n), "c": (m, n)}[self.role]

    @property
    def element(self) -> IntegerType | FloatType:
        return ELEMENTS[self.type]

    @property
    def share(self) -> int:
        """How many distinct elements a lane holds."""
        rows, columns = self.sizes
        return rows * columns // WARP_SIZE

    @property
    def length(self) -> int:
        """How many elements a lane's registers hold. wmma's multiplicands of f16 repeat their share."""
        return 16 if self.is_wmma and self.type == "f16" and self.role != "c" else self.share

    @property
    def per_register(self) -> int:
        return max(32 // self.element.width, 1)

    @property
    def registers(self) -> tuple[Type, ...]:
        return (_REGISTERS.get(self.type, I32),) * (self.length // self.per_register)

    @property
    def packed(self) -> Type:
        """The type in which an op gives it."""
        return as_result(self.registers)

    @property
    def run(self) -> int:
        return 2 if self.role == "c" else self.per_register

    @property
    def places(self) -> list[tuple[int, int]]:
        """The row and the column of each element of lane 0, with B transposed.

        Lane `l` has those that are `l // 4` rows down, and `l % 4` runs across.
        """
        tiles_down = self.sizes[self.role == "b"] // TILE_ROWS
        tiles = (divmod(tile, tiles_down) for tile in range(self.share // self.run))
        return [
            (down * TILE_ROWS, across * LANES_IN_ROW * self.run + i) for across, down in tiles for i in range(self.run)
        ]

    @property
    def first_chip(self) -> int | None:
        """None if no product has such a fragment."""
        users = [f for name, f in FAMILIES.items() if self.type in (f.accumulators if self.role == "c" else (name,))]
        chips = ((family.wmma if self.is_wmma else family.mma).get(self.shape) for family in users)
        return min(filter(None, chips), default=None)


def as_result(registers: tuple[Type, ...]) -> Type:
    """An intrinsic gives several registers as a struct, and one as it is."""
    return StructType(registers) if len(registers) > 1 else registers[0]
