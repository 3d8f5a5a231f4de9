"""Op definitions. Importing this package registers every dialect."""

from lowerdeck.dialects import builtin, cf, func, unsupported

__all__ = ["builtin", "cf", "func", "unsupported"]
