"""The GPU passes: from parallel loops and launches to kernels, binaries and calls of the runtime."""
