"""Loop fusion: of siblings that run in step, and of a producer into the iterations of its consumer."""
