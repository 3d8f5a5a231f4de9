"""Op definitions. Importing this package registers every dialect."""

from lowerdeck.dialects import affine, arith, builtin, cf, func, index, llvm, math, memref, scf, ub, unsupported, vector

__all__ = [
    "affine",
    "arith",
    "builtin",
    "cf",
    "func",
    "index",
    "llvm",
    "math",
    "memref",
    "scf",
    "ub",
    "unsupported",
    "vector",
]
