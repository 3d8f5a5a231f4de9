"""The spellings of 2019 onwards, mapped onto today's ops. Nothing outside this package knows them."""

from lowerdeck.legacy.reading import Reading, print_upgraded

__all__ = ["Reading", "print_upgraded"]
