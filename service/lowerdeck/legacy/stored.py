"""Attributes that are stored differently today: under another key, or as another kind of attribute."""

from __future__ import annotations

from typing import Any

from lowerdeck.ir.attributes import ArrayAttr, IntegerAttr, StringAttr, wrap_integer
from lowerdeck.ir.fields import AttrKind
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.types import INDEX, FloatType, IntegerType, scalar_of
from lowerdeck.legacy.attribute_parser import integers
from lowerdeck.legacy.rules import Mender, rename_attr
from lowerdeck.syntax.kinds import ArrayOf, Cases, Enum, EnumAttr, Integer, IntegerArray

_KEYS = {
    **dict.fromkeys(("func.func", "gpu.func", "llvm.func", "spirv.func"), (("type", "function_type"),)),
    **dict.fromkeys(("vector.extract", "vector.insert"), (("position", "static_position"),)),
    "affine.for": (("lower_bound", "lowerBoundMap"), ("upper_bound", "upperBoundMap")),
    "llvm.mlir.global": (("type", "global_type"),),
    "llvm.getelementptr": (("structIndices", "rawConstantIndices"),),
}


def restore_attributes(op: Operation, mender: Mender) -> None:
    is_generic = mender.written.is_generic
    for old, new in _KEYS.get(op.name, ()) if is_generic else ():
        rename_attr(op, old, new, mender)
    for key, field in op.signature.attrs.items():
        attr = op.attrs.get(key)
        if attr is None:
            continue
        if isinstance(attr, EnumAttr) and attr.cases in (("max",), ("min",)):
            attr = StringAttr(attr.cases[0])
        elif field.kind.accepts(attr) or not (is_generic or mender.parser.findings):
            continue
        if (today := _restored(attr, field.kind, op, mender)) is not None and field.kind.accepts(today):
            if not isinstance(attr, StringAttr):
                mender.note(f"{key} = {attr.text[:1]}... on {op.name}", f"{key} = {field.kind.description}")
            op.set_attr(key, today)


def _restored(attr: Attribute, kind: AttrKind[Any], op: Operation, mender: Mender) -> Attribute | None:
    if isinstance(attr, StringAttr) and isinstance(kind, Enum | Cases):
        cases = kind.cases if isinstance(kind, Enum) else kind.numbers
        case = attr.value if attr.value in cases else _typed_kind(attr.value, op)
        if case not in cases:
            return None
        if case == attr.value:
            mender.note(f"a case of {op.name} as a string", f"the keyword {case}")
        else:
            mender.note(f"{attr.value} of {scalar_of(op.operands[0].type)} in {op.name}", case)
        return kind.wrap(case)
    if (
        isinstance(kind, IntegerArray)
        and not isinstance(attr, type(kind.wrap(())))
        and (numbers := integers(attr)) is not None
    ):
        return kind.wrap(numbers) if all(wrap_integer(n, kind.element) == n for n in numbers) else None
    if isinstance(kind, ArrayOf) and isinstance(kind.item, Enum) and isinstance(attr, ArrayAttr):
        return ArrayAttr(tuple(_restored(item, kind.item, op, mender) or item for item in attr.items))
    if isinstance(kind, Integer) and isinstance(attr, IntegerAttr) and mender.parser.findings:
        return kind.wrap(attr.value) if wrap_integer(attr.value, kind.type) == attr.value else None
    return None


def _typed_kind(word: str, op: Operation) -> str:
    """The kind that the old `max` or `min` lowered to. The gpu dialect compared all integers as unsigned."""
    if word not in ("max", "min", "maxf", "minf") or not op.operands:
        return word
    element = scalar_of(op.operands[0].type)
    if isinstance(element, FloatType):
        return f"{word[:3]}numf"
    is_unsigned = element is INDEX or (isinstance(element, IntegerType) and element.signedness == "unsigned")
    return word + ("ui" if is_unsigned or op.dialect == "gpu" else "si")
