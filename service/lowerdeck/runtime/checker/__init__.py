"""The run-time half of checked execution. It is loaded only into the child of a job that calls it.

inline.ll    the tests of each access, linked into the program so that LLVM can inline them
races.ll     likewise, for races between the threads of a launch
registry.ll  the records of buffers: allocation, freeing, lookup by address
streams.ll   the per-byte state for races between asynchronous ops
streams      their happens-before order
records      a record as Python sees it
library      loads the native code, and holds the callbacks for rare events: faults, warnings, the search for leaks
reports      the wording of every report
"""
