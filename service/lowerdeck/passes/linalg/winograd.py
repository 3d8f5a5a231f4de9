"""The matrices of Winograd's minimal filtering algorithms, scaled as upstream scales them."""

from __future__ import annotations

from typing import NamedTuple

Matrix = list[list[float]]


class Matrices(NamedTuple):
    """A convolution of d with g is `scale` * A^T ((G g) . (B^T d)) along each side."""

    filter: Matrix  # G
    input: Matrix  # B^T
    output: Matrix  # A^T
    scale: float


def _matrix(denominator: int, rows: str) -> Matrix:
    return [[int(item) / denominator for item in row.split()] for row in rows.split(";")]


MATRICES = {
    "F_2_3": Matrices(
        _matrix(2, "-2 0 0; 1 -1 1; 1 1 1; 0 0 2"),
        _matrix(1, "-1 0 1 0; 0 -1 1 0; 0 1 1 0; 0 -1 0 1"),
        _matrix(1, "1 1 1 0; 0 -1 1 1"),
        1.0,
    ),
    "F_4_3": Matrices(
        _matrix(12, "12 0 0; -4 4 -4; -4 -4 -4; 1 -2 4; 1 2 4; 0 0 12"),
        _matrix(16, "4 0 -5 0 1 0; 0 4 -4 -1 1 0; 0 -4 -4 1 1 0; 0 4 -2 -4 2 0; 0 -4 -2 4 2 0; 0 4 0 -5 0 1"),
        _matrix(8, "1 2 2 1 1 0; 0 -2 2 -2 2 0; 0 2 2 4 4 0; 0 -2 2 -8 8 4"),
        32.0,
    ),
    "F_2_5": Matrices(
        _matrix(60, "60 0 0 0 0; 10 -10 10 -10 10; -10 -10 -10 -10 -10; -16 8 -4 2 -1; 1 2 4 8 16; 0 0 0 0 60"),
        _matrix(16, "2 3 -4 -3 2 0; 0 2 1 -5 2 0; 0 -2 -5 -1 2 0; 0 4 -2 -4 2 0; 0 -2 -4 2 4 0; 0 2 3 -4 -3 2"),
        _matrix(2, "1 2 2 4 2 0; 0 -2 2 -2 4 1"),
        16.0,
    ),
}
