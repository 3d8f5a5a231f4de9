"""From the llvm dialect to LLVM IR text, and from there to machine code."""
