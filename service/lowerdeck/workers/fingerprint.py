"""Hashes an engine's code, limits and LLVM version, so that a change to any of them invalidates the cache."""

import hashlib
import platform
from pathlib import Path

import lowerdeck
import lowerdeck_api
from lowerdeck.workers.protocol import Catalog, WorkerConfig

PACKAGES = [Path(package.__path__[0]) for package in (lowerdeck, lowerdeck_api)]
# Folders that cannot affect an answer. Every file outside them is hashed.
IGNORED_FOLDERS = {"__pycache__", "fleet", "server", "lit", "cli"}


def fingerprint(config: WorkerConfig, catalog: Catalog, packages: list[Path] = PACKAGES) -> str:
    """Version numbers would not do: they stay the same from one commit to the next."""
    limits = config.limits.model_dump(exclude={"threads"})  # No answer depends on them.
    digest = hashlib.sha256(repr((config.engine, limits, catalog.llvm_version, platform.machine())).encode())
    for package in packages:
        for path in sorted(package.rglob("*")):
            name = path.relative_to(package)
            if IGNORED_FOLDERS.isdisjoint(name.parts) and path.is_file():
                digest.update(bytes(name) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:32]
