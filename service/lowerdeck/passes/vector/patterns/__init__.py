"""Sets of patterns on vector ops, for the greedy driver. Each module is one family of ops."""
