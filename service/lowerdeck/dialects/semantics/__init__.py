"""What arithmetic on constants gives. The folders of arith, index and math share these tables."""
