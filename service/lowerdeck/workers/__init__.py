"""Warm processes that run jobs, so that no job can stall or crash the server.

The server's side is `pool`, `worker` and `clerk`; the worker's side is `process`, `intake`, `chores` and `engine`.
They meet in `protocol`. Only `engine` imports the compiler. `consumer` feeds a pool from NATS, through `broker`.
"""
