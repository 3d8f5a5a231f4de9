"""The table of lowerings. The pass catalog imports every module of this package, which fills it."""

from lowerdeck.passes.conversion.arrays import Lowerings

LOWERINGS = Lowerings()
