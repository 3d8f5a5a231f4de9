"""Rewrites of vector ops as simpler vector ops. The conversion to llvm needs none of them to have run."""
