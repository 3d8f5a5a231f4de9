"""What `target.math` lets change: math functions as polynomials, fused multiply-adds and reordered sums."""
