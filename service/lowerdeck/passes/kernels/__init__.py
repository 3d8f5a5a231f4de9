"""Code for the CPU from a fused kernel: vectors, register tiles, cache blocks and tasks."""
