"""Pipelines: reading, planning and running them, and the hints for an incomplete one."""
