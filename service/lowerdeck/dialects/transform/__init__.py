"""The transform dialect: schedules, which say how to transform the rest of the module, their payload.

Import an op from the module that defines it. `passes/schedule/` runs them.
"""

import importlib
import pkgutil

from lowerdeck.syntax.registry import UNSUPPORTED

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

UNSUPPORTED.update(
    {
        "transform.with_pdl_patterns": "find the ops with transform.structured.match",
        "transform.pdl_match": "find the ops with transform.structured.match",
        "transform.apply_conversion_patterns": "use transform.apply_registered_pass, or end the pipeline with 'auto'",
    }
)
