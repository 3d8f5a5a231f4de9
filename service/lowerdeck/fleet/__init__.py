"""The service on many machines. Only this package imports the NATS client.

`broker` holds the connection and declares the streams. An API server sends work through `dispatcher`, tracks the live
workers in `roster`, and keeps jobs and snippets in `store`. A worker machine feeds its pool from `consumer`.
"""
