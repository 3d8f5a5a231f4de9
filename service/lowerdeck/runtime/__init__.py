"""Code generation and execution, in confined single-use processes.

The modules here run in the worker. Those in `child` run in the fork server and its children, and `protocol` and
`symbols` in both.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lowerdeck.runtime.processes import sandbox_problem
    from lowerdeck.runtime.program import Entry, Generated, Outcome, Program
    from lowerdeck.runtime.sandbox import CodegenTimeout, Sandbox

__all__ = ["CodegenTimeout", "Entry", "Generated", "Outcome", "Program", "Sandbox", "sandbox_problem"]

_HOMES = {"CodegenTimeout": "sandbox", "Sandbox": "sandbox", "sandbox_problem": "processes"}


def __getattr__(name: str) -> object:
    # Imported on demand, to keep pydantic and NumPy (which starts threads) out of the fork server.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'program')}"), name)
