"""Work on tensors as GPU kernels, and the transfers that those need. docs/offload.md describes the result."""
