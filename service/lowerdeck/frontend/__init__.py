"""Text to a verified module, with hints for common mistakes."""

from lowerdeck.frontend.reading import Reading

__all__ = ["Reading"]
