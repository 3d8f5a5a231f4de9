"""The run-time half of checked execution. It is loaded only into the child of a job that calls it.

inline.ll    the tests of each access, which are linked into the program so that LLVM can inline them
races.ll     the same, for races between threads
registry.ll  the records of buffers: allocation, freeing, lookup by address
library      loads those, and holds the callbacks for what is rare: a fault, a warning, the search for leaks
reports      the words
"""
