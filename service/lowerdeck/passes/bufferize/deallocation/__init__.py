"""Frees each buffer right after its last use.

`ownership` is the analysis: it finds which value owns each allocation at each point, as formulas over `flags`. Most of
those are constants. `emission` then inserts the frees, and run-time values for the flags that are not constant.
`functions` decides ownership across calls, callees first.
"""
