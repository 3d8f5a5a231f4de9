"""The transform dialect's interpreter. Each module here registers the steps of its ops in the tables of `steps.py`."""
