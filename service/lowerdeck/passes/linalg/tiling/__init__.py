"""Tiling, and what is built on it: fusion of producers, splitting, and reductions in parts.

`tilers.py` says how to make one tile of each op, `legality.py` which tilings keep the result, and `nests.py` builds the
loops. All work on tensors and, unless they say otherwise, on buffers.
"""
