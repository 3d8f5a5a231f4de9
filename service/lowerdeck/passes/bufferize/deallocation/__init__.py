"""Frees each buffer right after its last use.

`ownership` decides, and changes nothing: which value owns each allocation at each point, as formulas over `flags`.
Most of those are constants. `emission` then makes the frees, and run-time values for the flags that are not constant.
`functions` settles what crosses a call, callees first.
"""
