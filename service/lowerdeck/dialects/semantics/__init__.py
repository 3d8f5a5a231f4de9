"""Constant evaluation. The folders of arith, index and math share these tables."""
