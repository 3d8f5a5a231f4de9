"""Passes that simplify or optimise the IR without lowering it."""
