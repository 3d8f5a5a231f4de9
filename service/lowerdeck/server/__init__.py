"""The HTTP server. It moves bytes between clients and workers, and never loads the compiler.

A request passes `observer`, `guard`, `access`, `shortcut` or FastAPI, `routes`, `admission` and `cache`, and reaches a
`Backend`: the local pool with `sqlite_store`, or the fleet's dispatcher and store. Only `serve` knows which.
"""
