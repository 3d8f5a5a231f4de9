"""Helpers shared by the tests."""

import shutil

import pytest


def needs(*programs):
    """Skip a test, with the reason, unless these system programs are installed."""
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")
