"""Finds the tests. A path that leads to none is an error, since a run of nothing would look like a pass."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NoReturn

import typer

_NOT_SEARCHED = ("Inputs", "Output")  # by lit's convention


class DiscoveryError(Exception):
    """A path cannot be read, or holds no test."""


def find_tests(paths: Sequence[Path], excluded: Sequence[str]) -> list[str]:
    tests: list[Path] = []
    for path in paths:
        found = [path] if os.path.isfile(path) else list(_search(path))
        if not found:
            raise DiscoveryError(f"there is no .mlir file under {typer.format_filename(path)}")
        tests += [test for test in found if not any(matches(test, glob) for glob in excluded)]
    if not tests:
        raise DiscoveryError("--exclude leaves no test to run")
    return [f"./{test}" if str(test).startswith("-") else str(test) for test in dict.fromkeys(tests)]


def matches(path: Path, glob: str) -> bool:
    """The glob may name the file or any folder above it, by its path or by its name."""
    return any(fnmatch(name, str(Path(glob))) for each in (path, *path.parents) for name in (str(each), each.name))


def _search(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, folders, files in os.walk(root, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name not in _NOT_SEARCHED and not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(".mlir") and not name.startswith("."))


def _refuse(error: OSError) -> NoReturn:
    raise DiscoveryError(f"cannot read {typer.format_filename(error.filename)}: {error.strerror}")
