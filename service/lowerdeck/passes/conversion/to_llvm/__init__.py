"""Conversions to the llvm dialect: one table of patterns per source dialect."""
