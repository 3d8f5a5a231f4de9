"""Integers of twice the widest width that a target has, as pairs of halves."""
