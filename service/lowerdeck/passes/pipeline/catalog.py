"""Every pass, by name. Importing a pass's module registers it."""

import importlib
import pkgutil

from lowerdeck import passes
from lowerdeck.passes.base import PASSES
from lowerdeck.passes.pipeline.legacy import annotations, names  # noqa: F401

__all__ = ["PASSES"]

for _module in pkgutil.walk_packages(passes.__path__, f"{passes.__name__}."):
    if not _module.name.startswith(f"{__package__}."):  # the modules beside this one import it
        importlib.import_module(_module.name)
