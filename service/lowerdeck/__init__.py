"""MLIR lowering as a service."""
