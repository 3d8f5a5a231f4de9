"""From the spirv dialect to LLVM, and from a launch of a shader to a run on a device."""
