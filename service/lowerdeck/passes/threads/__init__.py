"""Runs parallel loops on threads.

A loop is first split into tasks: a 1-D scf.parallel with the attribute `lowerdeck.tasks`, whose few, coarse iterations
are safe to run at once. Any pass may make such a loop. Its body is then outlined, and still called in order. Only the
preparation of a run hands it to the thread pool, so the code that users take away needs no runtime.
"""
