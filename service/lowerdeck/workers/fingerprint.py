"""Names an engine by all that decides its answers, so that no cached answer outlives a change to any of it."""

import hashlib
import platform
from pathlib import Path

import lowerdeck
import lowerdeck_api
from lowerdeck.workers.protocol import Catalog, WorkerConfig

PACKAGES = [Path(package.__path__[0]) for package in (lowerdeck, lowerdeck_api)]
# The engine's files, of whatever kind, are in every other folder.
OTHER_FOLDERS = {"__pycache__", "fleet", "server", "lit", "cli"}


def fingerprint(config: WorkerConfig, catalog: Catalog, packages: list[Path] = PACKAGES) -> str:
    """Version numbers would not do: they stay the same from one commit to the next."""
    digest = hashlib.sha256(repr((config.engine, config.limits, catalog.llvm_version, platform.machine())).encode())
    for package in packages:
        for path in sorted(package.rglob("*")):
            name = path.relative_to(package)
            if OTHER_FOLDERS.isdisjoint(name.parts) and path.is_file():
                digest.update(bytes(name) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:32]
