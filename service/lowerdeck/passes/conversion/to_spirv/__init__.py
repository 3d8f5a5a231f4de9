"""From kernels in the gpu dialect to SPIR-V modules."""
