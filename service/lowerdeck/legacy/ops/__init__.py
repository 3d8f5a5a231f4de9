"""The old forms of ops, and their repairs, by dialect. Importing a module registers its rules."""

from lowerdeck.legacy.ops import gpu, linalg, llvm, loops, spirv, std, tensors, tosa, vector, views

__all__ = ["gpu", "linalg", "llvm", "loops", "spirv", "std", "tensors", "tosa", "vector", "views"]
