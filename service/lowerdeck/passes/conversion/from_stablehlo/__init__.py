"""StableHLO and CHLO to linalg, tensor, scf and arith. Each module adds its lowerings to the table in `table`."""
