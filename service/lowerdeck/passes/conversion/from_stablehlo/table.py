"""The tables of lowerings. The pass catalog imports every module of this package, which fills them."""

from collections.abc import Callable

from lowerdeck.passes.conversion.arrays.front_end import Lowering, Lowerings, LoweringT

LOWERINGS = Lowerings()
CUSTOM_CALLS: dict[str, Lowering] = {}


def custom_call(*targets: str) -> Callable[[LoweringT], LoweringT]:
    """Registers the lowering of stablehlo.custom_call to some targets. Tuples have been flattened by then."""

    def register(lowering: LoweringT) -> LoweringT:
        CUSTOM_CALLS.update(dict.fromkeys(targets, lowering))
        return lowering

    return register
