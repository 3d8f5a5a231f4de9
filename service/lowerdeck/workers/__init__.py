"""Warm processes that run jobs, so that no job can stall or crash the server.

The server's side is `pool` and `worker`; the worker's side is `process`, `intake` and `engine`. They meet in
`protocol`. Only `engine` imports the compiler.
"""
