"""Compares a transform's output with the expected text, ignoring value names."""

from support import transform

PARAMETERS = "%a: i32, %b: i32, %p: i1, %n: index, %m: memref<4xi32>"


def function(body, returns="i32"):
    return f"func.func @f({PARAMETERS}) -> ({returns}) {{\n{body}\n}}\n"


def assert_becomes(before, pipeline, after):
    assert transform(before, pipeline) == transform(after, "")


def assert_unchanged(ir, pipeline):
    assert_becomes(ir, pipeline, ir)
