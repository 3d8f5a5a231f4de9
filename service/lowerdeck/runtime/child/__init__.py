"""The fork server, and all that runs in its single-use children. Nothing here imports NumPy or pydantic."""
