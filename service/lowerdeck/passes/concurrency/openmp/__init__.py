"""Expands omp ops to calls by libgomp's ABI, once all else is in the llvm dialect."""
