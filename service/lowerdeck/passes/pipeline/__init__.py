"""Pipelines: reading, planning and running them, and the hints for one that stops short."""
