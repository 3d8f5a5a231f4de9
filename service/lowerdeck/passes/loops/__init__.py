"""Passes that lower, move or reshape loops."""
