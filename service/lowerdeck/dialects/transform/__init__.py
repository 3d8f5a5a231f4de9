"""The transform dialect: schedules, which say how to transform the rest of the module, their payload.

Import an op from the module that defines it. `passes/schedule/` runs them.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
