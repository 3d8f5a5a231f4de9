"""The front ends' builder library: scalars and arrays whose operations emit linalg, tensor, scf and arith ops.

A front end's types say whether an integer is signed, and arith's ops do. That is settled here and nowhere else: a
`Scalar` or an `Array` has a signless value and a `dtype`, which picks the op from the table in `functions`.
"""

from lowerdeck.passes.conversion.arrays.array import Array, Size
from lowerdeck.passes.conversion.arrays.builder import Arrays
from lowerdeck.passes.conversion.arrays.front_end import FrontEnd, Lowerings
from lowerdeck.passes.conversion.arrays.functions import FUNCTIONS
from lowerdeck.passes.conversion.arrays.scalar import Scalar, where

__all__ = ["FUNCTIONS", "Array", "Arrays", "FrontEnd", "Lowerings", "Scalar", "Size", "where"]
