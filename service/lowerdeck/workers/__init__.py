"""Warm processes that run jobs, so that no job can stall or crash the server.

The server's side is `pool`, `worker` and `body_parser`; the worker's side is `process`, `intake`, `parse_steps` and
`engine`. They share `protocol`. Only `engine` imports the compiler. `backend` has the interfaces that a server needs
from its workers and its store, local or remote.
"""
