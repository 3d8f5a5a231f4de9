"""The HTTP server. It moves bytes between clients and workers, and never loads the compiler."""
