"""Changes a function's signature, and keeps the attributes of its arguments and results in step."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from lowerdeck.dialects import func
from lowerdeck.dialects.function_like import DICTIONARIES
from lowerdeck.ir.attributes import DictionaryAttr, TypeAttr
from lowerdeck.ir.interning import Type
from lowerdeck.ir.types import FunctionType

NO_ENTRIES = DictionaryAttr()


def set_signature(
    function: func.FuncOp,
    *,
    more_inputs: Sequence[tuple[Type, DictionaryAttr]] = (),
    dropped_results: Collection[int] = (),
    more_results: Sequence[Type] = (),
) -> None:
    """The body and the calls are left to the caller."""
    type = function.type
    inputs = [*zip(type.inputs, function.arg_attrs or [NO_ENTRIES] * len(type.inputs), strict=True), *more_inputs]
    old = zip(type.results, function.res_attrs or [NO_ENTRIES] * len(type.results), strict=True)
    results = [pair for position, pair in enumerate(old) if position not in dropped_results]
    results += [(each, NO_ENTRIES) for each in more_results]
    for key, pairs in (("arg_attrs", inputs), ("res_attrs", results)):
        dictionaries = [attrs for _, attrs in pairs]
        function.set_attr(key, DICTIONARIES.wrap(dictionaries) if any(each.entries for each in dictionaries) else None)
    new = FunctionType(tuple(each for each, _ in inputs), tuple(each for each, _ in results))
    function.set_attr("function_type", TypeAttr(new))
