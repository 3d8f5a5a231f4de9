"""The stablehlo dialect: what JAX and PyTorch export. Importing it registers the ops of every module in it."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
