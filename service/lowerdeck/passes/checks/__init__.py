"""Checked execution. These passes surround any pipeline, and insert calls of runtime/checker/.

Before the pipeline, while types and tokens are still there:
    insertion   check ops state each op's preconditions, such as the bounds of each dimension
    streams     check ops record the order of asynchronous gpu ops
After it, on the llvm dialect:
    conditions  check ops become calls
    memory      each allocation, free, load and store calls the checker, whatever op it came from
"""
