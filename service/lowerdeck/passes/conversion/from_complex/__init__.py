"""The complex dialect in terms of real arithmetic, or of the C library."""
