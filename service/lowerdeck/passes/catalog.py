"""Every pass, by name. Importing a pass's module registers it."""

from lowerdeck.passes.base import PASSES

__all__ = ["PASSES"]
