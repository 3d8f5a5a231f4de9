"""LLVM's attributes of functions, calls and parameters.

Every attribute that affects the ABI is translated. The others are optimisation hints, and are dropped.
"""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.codegen.spelling import TypeNames
from lowerdeck.ir.attributes import ArrayAttr, DenseArrayAttr, DictionaryAttr, IntegerAttr, StringAttr, TypeAttr, quote
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation

_PARAMETER_FLAGS = frozenset(
    "inreg nest noalias nofree nonnull noundef readnone readonly returned signext writeonly zeroext".split()  # noqa: SIM905
)
_PARAMETER_TYPES = ("byval", "byref", "sret", "inalloca", "preallocated", "elementtype")
_PARAMETER_NUMBERS = ("align", "alignstack", "dereferenceable", "dereferenceable_or_null")
_LAUNCH_BOUNDS = ("nvvm.maxntid", "nvvm.reqntid", "nvvm.minctasm", "nvvm.maxnreg")
_FUNCTION_FLAGS = {
    "no_inline": "noinline",
    "always_inline": "alwaysinline",
    "inline_hint": "inlinehint",
    "optimize_none": "optnone",
    "no_unwind": "nounwind",
    "will_return": "willreturn",
    "convergent": "convergent",
}
_FUNCTION_KEYWORDS = frozenset(
    (
        *_FUNCTION_FLAGS.values(),
        *("cold", "hot", "minsize", "mustprogress", "naked", "nobuiltin", "nocallback", "noduplicate", "nofree"),
        *("noimplicitfloat", "nomerge", "norecurse", "noredzone", "noreturn", "nosync", "null_pointer_is_valid"),
        *("optsize", "presplitcoroutine", "returns_twice", "speculatable", "ssp", "sspreq", "sspstrong", "strictfp"),
        "uwtable",
    )
)


def parameter_attributes(dictionaries: Sequence[DictionaryAttr] | None, count: int, types: TypeNames) -> list[str]:
    """For each of `count` values, its attributes, each followed by a space."""
    if not dictionaries:
        return [""] * count
    return ["".join(_parameter(key, attr, types) for key, attr in attrs.entries) for attrs in dictionaries]


def _parameter(key: str, attr: Attribute, types: TypeNames) -> str:
    dialect, _, name = key.partition(".")
    if dialect != "llvm":
        return ""
    if name in _PARAMETER_TYPES and isinstance(attr, TypeAttr):
        return f"{name}({types[attr.value]}) "
    if name in _PARAMETER_NUMBERS and isinstance(attr, IntegerAttr):
        return f"align {attr.value} " if name == "align" else f"{name}({attr.value}) "
    return f"{name} " if name in _PARAMETER_FLAGS else ""


def function_attributes(op: Operation) -> str:
    """The attributes of a function or a call, each preceded by a space."""
    words = [_FUNCTION_FLAGS[key] for key in op.attrs if key in _FUNCTION_FLAGS]
    passthrough = op.attrs.get("passthrough")
    for item in passthrough.items if isinstance(passthrough, ArrayAttr) else ():
        parts = item.items if isinstance(item, ArrayAttr) else (item,)
        texts = [part.value for part in parts if isinstance(part, StringAttr)]
        if len(texts) != len(parts) or len(texts) not in (1, 2):
            raise op.error("takes strings, and pairs of strings, as 'passthrough'")
        words.append(texts[0] if len(texts) == 1 and texts[0] in _FUNCTION_KEYWORDS else "=".join(map(quote, texts)))
    for key in _LAUNCH_BOUNDS:
        if isinstance(bound := op.attrs.get(key), DenseArrayAttr | IntegerAttr):
            numbers = bound.values if isinstance(bound, DenseArrayAttr) else (bound.value,)
            words.append(f"{quote(key)}={quote(','.join(map(str, numbers)))}")
    return "".join(f" {word}" for word in words)
