"""Op definitions. Importing this package registers every dialect."""

from lowerdeck.dialects import affine, arith, builtin, cf, func, index, math, memref, scf, ub, unsupported

__all__ = ["affine", "arith", "builtin", "cf", "func", "index", "math", "memref", "scf", "ub", "unsupported"]
