"""Moves allocations out of loops and branches, or onto the stack, where no result can change."""
