"""What the dialects have defined. Importing a dialect fills these tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from lowerdeck.ir.interning import Attribute, Type

if TYPE_CHECKING:
    from lowerdeck.syntax.attribute_parser import AttributeParser
    from lowerdeck.syntax.op import Op
    from lowerdeck.syntax.type_parser import TypeParser

OPS: dict[str, type[Op]] = {}
DIALECTS: set[str] = set()

# Keyed without the sigil, as "llvm.ptr". Each reads what follows the name.
TYPE_PARSERS: dict[str, Callable[[TypeParser], Type]] = {}
ATTRIBUTE_PARSERS: dict[str, Callable[[AttributeParser], Attribute]] = {}

# Dialects whose remaining attributes are hints or debug information, and are kept as written.
OPAQUE_ATTRIBUTE_DIALECTS: set[str] = {"dlti"}

# Upstream's ops and dialects that we do not offer, by name or by prefix up to a dot, with what to do instead.
UNSUPPORTED: dict[str, str] = {}


def unsupported_advice(name: str) -> str | None:
    while name and name not in UNSUPPORTED:
        name = name.rpartition(".")[0]
    return UNSUPPORTED.get(name)
