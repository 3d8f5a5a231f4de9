"""Every pass, by name. Importing a pass's module registers it."""

import importlib
import pkgutil

from lowerdeck import passes
from lowerdeck.passes.base import PASSES

__all__ = ["PASSES"]

for _module in pkgutil.walk_packages(passes.__path__, f"{passes.__name__}."):
    if _module.name.count(".") > 2:  # the passes are in subpackages; the modules beside this one use them
        importlib.import_module(_module.name)
