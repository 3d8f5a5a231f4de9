"""Lowers TOSA to linalg, tensor, scf and arith. Each op is one function, after its formula in the specification."""
