"""The chlo dialect: the ops that frameworks export beside StableHLO, and that XLA decomposes into it."""

from lowerdeck.dialects.chlo import broadcasting, elementwise, sequences

__all__ = ["broadcasting", "elementwise", "sequences"]
