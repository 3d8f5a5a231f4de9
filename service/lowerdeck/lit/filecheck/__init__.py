"""FileCheck. `directives` finds the CHECK lines, `patterns` and `numeric` read them, and `matching` puts them in order.

`regex` reads POSIX regular expressions, and `search` finds their longest match. `command` is the command line.
"""
