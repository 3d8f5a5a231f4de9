"""Checked execution. Two passes go around any pipeline, and runtime/checker/ is what their calls reach.

insertion   first: check ops state what only the types know, such as the size of each dimension
conditions  last: those ops become calls
memory      last: each llvm op that allocates, frees, reads or writes tells the checker, whatever it came from
"""
