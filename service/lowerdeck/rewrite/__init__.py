"""The drivers that apply rewrite patterns, and type conversion."""
