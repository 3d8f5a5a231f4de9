"""Fusion on tensors: which ops become one kernel. It knows no target."""
