"""The HTTP server. It moves bytes between clients and workers, and never loads the compiler.

A request passes `observer`, `guard`, `access`, `routes`, `admission` and `cache`, and reaches a `backend`: the local
pool with `sqlite_store`, or `fleet` with `nats_store`. Only `serve` knows which.
"""
