"""The support library of an object file: LLVM IR for any target, which needs only the C library."""
