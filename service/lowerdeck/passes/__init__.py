"""Passes. `catalog` lists them all."""
