"""Op definitions. Importing this package registers every dialect."""

from lowerdeck.dialects import arith, builtin, cf, func, index, math, memref, scf, ub, unsupported

__all__ = ["arith", "builtin", "cf", "func", "index", "math", "memref", "scf", "ub", "unsupported"]
