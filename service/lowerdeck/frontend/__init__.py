"""Text to a verified module, with hints for common slips."""

from lowerdeck.frontend.reading import Reading, print_upgraded

__all__ = ["Reading", "print_upgraded"]
