"""Stack slots: `sroa` splits them into their parts, and `mem2reg` turns those into values."""
