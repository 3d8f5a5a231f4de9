"""The named parts of an op definition. On an op, each field reads as that part: `op.dynamic_sizes`."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, TypeVar

from lowerdeck.ir.attributes import type_of
from lowerdeck.ir.constraints import ANY_TYPE, Constraint, Derived, TypeRule
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.interning import TRANSIENT, Attribute, Type, holds_transient
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Attrs, Block, Effect, Operation, OpT, Region, Value
from lowerdeck.ir.slips import RejectedType, WrongTypes

T = TypeVar("T")


class Field:
    name: str
    position: int

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


class ValueField(Field):
    """A group of operands or results. `effect` is what the op does to the memory behind each of them."""

    role: ClassVar[str] = "operand"
    arity: ClassVar[Literal["one", "optional", "many"]]

    def __init__(self, rule: TypeRule = ANY_TYPE, effect: Effect = Effect.NONE) -> None:
        self.rule = rule
        self.effect = effect
        self.span: slice | None = None  # None when the op's `segments` decide

    def values(self, op: Operation) -> tuple[Value, ...]:
        if self.span is not None:
            return (op.operands if self.role == "operand" else op.results)[self.span]
        start = sum(op.segments[: self.position])
        return op.operands[start : start + op.segments[self.position]]

    def positions(self, op: Operation) -> range:
        if self.span is not None:
            return range(len(op.operands if self.role == "operand" else op.results))[self.span]
        start = sum(op.segments[: self.position])
        return range(start, start + op.segments[self.position])


class Operand(ValueField):
    arity = "one"

    def __get__(self, op: Operation, owner: type) -> Value:
        if self.span is None:
            return self.values(op)[0]
        value: Value = (op.operands if self.role == "operand" else op.results)[self.span.start]
        return value


class OptionalOperand(ValueField):
    arity = "optional"

    def __get__(self, op: Operation, owner: type) -> Value | None:
        return next(iter(self.values(op)), None)


class Operands(ValueField):
    arity = "many"

    def __get__(self, op: Operation, owner: type) -> tuple[Value, ...]:
        return self.values(op)


class Result(Operand):
    role: ClassVar[str] = "result"


class OptionalResult(OptionalOperand):
    role: ClassVar[str] = "result"


class Results(Operands):
    role: ClassVar[str] = "result"


class AttrKind(Generic[T]):
    """Which attributes a field takes, and the plain value `T` that they stand for."""

    description: str

    def accepts(self, attr: Attribute) -> bool:
        return True

    def unwrap(self, attr: Any) -> T:
        value: T = attr
        return value

    def wrap(self, value: T) -> Attribute | None:
        """None when the value is shown by leaving the attribute out."""
        assert isinstance(value, Attribute)
        return value


class AttrField(Field, Generic[T]):
    """`key` is the attribute's name in MLIR, where that is not the field's."""

    def __init__(self, kind: AttrKind[T], *, default: T | None = None, key: str = "") -> None:
        self.kind = kind
        self.default = default
        self.key = key

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.key = self.key or name

    @property
    def is_required(self) -> bool:
        return self.default is None and not isinstance(self, OptionalAttr)


class Attr(AttrField[T]):
    """Required, unless it has a default."""

    def __get__(self, op: Operation, owner: type) -> T:
        attr = op.attrs.get(self.key)
        if attr is not None:
            return self.kind.unwrap(attr)
        assert self.default is not None
        return self.default


class OptionalAttr(AttrField[T]):
    def __get__(self, op: Operation, owner: type) -> T | None:
        attr = op.attrs.get(self.key)
        return None if attr is None else self.kind.unwrap(attr)


class RegionField(Field):
    """`terminator` names the op that must end each block."""

    def __init__(self, blocks: Literal["one", "at most one", "any"] = "any", terminator: str | None = None) -> None:
        self.blocks = blocks
        self.terminator = terminator

    def regions(self, op: Operation) -> tuple[Region, ...]:
        return op.regions[self.position : None if isinstance(self, Bodies) else self.position + 1]


class Body(RegionField):
    def __get__(self, op: Operation, owner: type) -> Region:
        return op.regions[self.position]


class Bodies(RegionField):
    """All the remaining regions."""

    def __get__(self, op: Operation, owner: type) -> tuple[Region, ...]:
        return self.regions(op)


class Successor(Field):
    def __get__(self, op: Operation, owner: type) -> Block:
        return op.successors[self.position]


class Successors(Field):
    """All the remaining successors."""

    def __get__(self, op: Operation, owner: type) -> tuple[Block, ...]:
        return op.successors[self.position :]


class Signature:
    """The fields of one op class, its bases' first, in the order in which they are declared."""

    def __init__(self, definition: type) -> None:
        self.fields: dict[str, Field] = {}
        for base in reversed(definition.__mro__):
            for name, declared in vars(base).get("declared_fields", {}).items():
                self.fields[name] = copy.copy(declared)  # a field's place differs from class to class
        fields = self.fields.values()
        self.operands = [f for f in fields if isinstance(f, ValueField) and f.role == "operand"]
        self.results = [f for f in fields if isinstance(f, ValueField) and f.role == "result"]
        self.attrs: dict[str, AttrField[Any]] = {f.key: f for f in fields if isinstance(f, AttrField)}
        self.regions = [f for f in fields if isinstance(f, RegionField)]
        self.successors = [f for f in fields if isinstance(f, Successor | Successors)]
        for group in (self.operands, self.results, self.regions, self.successors):
            for position, field in enumerate(group):
                field.position = position
        self.is_segmented = not _assign_spans(self.operands)
        if not _assign_spans(self.results):
            raise TypeError(f"{definition.__name__} has more than one result group of variable size")
        self.effects = functools.reduce(operator.or_, (f.effect for f in self.operands + self.results), Effect.NONE)
        self._valid: set[tuple[object, ...]] = set()

    def effect_on(self, op: Operation, position: int) -> Effect:
        """The op's effect on one operand. If no field declares an effect, any of the op's effects may apply."""
        if not self.effects:
            return op.effects & Effect.UNKNOWN
        return next(field.effect for field in self.operands if position in field.positions(op))

    def build(self, definition: type[OpT], loc: Location, extra: Attrs, given: Mapping[str, Any]) -> OpT:
        if not given.keys() <= self.fields.keys():
            raise TypeError(f"{definition.name} has no field {given.keys() - self.fields.keys()}")

        def group(field: Field) -> Sequence[Any]:
            value = given.get(field.name)
            return () if value is None else value if isinstance(value, list | tuple) else (value,)

        attrs = dict(extra)
        for key, field in self.attrs.items():
            value = given.get(field.name)
            if value is not None and value != field.default and (attr := field.kind.wrap(value)) is not None:
                attrs[key] = attr
        operands = [group(field) for field in self.operands]
        result_types: list[Type] = []
        for result in self.results:
            if result.name in given or result.arity != "one":
                result_types += group(result)
            else:
                result_types.append(self._implied_type(result, given))
        return definition(
            loc,
            [value for values in operands for value in values],
            result_types,
            attrs,
            [region for field in self.regions for region in group(field) or [Region()] * isinstance(field, Body)],
            [block for field in self.successors for block in group(field)],
            tuple(map(len, operands)) if self.is_segmented else (),
        )

    def _implied_type(self, result: ValueField, given: Mapping[str, Any]) -> Type:
        implied: object = result.rule
        if isinstance(result.rule, Derived):
            source = given[result.rule.source]
            implied = result.rule.rule(source if isinstance(source, Type) else source.type)
        if not isinstance(implied, Type):
            raise TypeError(f"give the type of result '{result.name}'")
        return implied

    def verify(self, op: Operation) -> None:
        # Lowered code repeats a few shapes many times, so each is checked once.
        shape = (
            op.segments,
            len(op.operands),
            *[value.type for value in op.operands + op.results],
            *op.attrs.items(),
        )
        if shape not in self._valid:
            self._verify_attrs(op)
            self._verify_values(op)
            if not (TRANSIENT and holds_transient(shape)):  # The cache outlives the job.
                self._valid.add(shape)
        if op.regions or self.regions:
            self._verify_regions(op)
        if op.successors or self.successors:
            _verify_count(op, "successor", len(op.successors), self.successors, Successors)

    def _verify_attrs(self, op: Operation) -> None:
        for key, field in self.attrs.items():
            attr = op.attrs.get(key)
            if attr is None and field.is_required:
                raise op.error(f"needs the attribute '{key}': {field.kind.description}")
            if attr is not None and not field.kind.accepts(attr):
                raise op.error(f"attribute '{key}' must be {field.kind.description}, not {attr.text[:200]}")

    def _verify_values(self, op: Operation) -> None:
        if not self.is_segmented:
            _verify_count(op, "operand", len(op.operands), self.operands, Operands | OptionalOperand)
        elif len(op.segments) != len(self.operands) or sum(op.segments) != len(op.operands) or min(op.segments) < 0:
            groups = ", ".join(field.name for field in self.operands)
            raise op.error(f"needs 'operandSegmentSizes' to share its {len(op.operands)} operands among {groups}")
        _verify_count(op, "result", len(op.results), self.results, Operands | OptionalOperand)
        fields = self.operands + self.results
        for field in fields:
            values = field.values(op)
            if field.arity != "many" and len(values) != 1 and (values or field.arity == "one"):
                raise op.error(f"takes one value as {field.role} '{field.name}', but has {len(values)}")
            for value in values:
                rule = field.rule
                if isinstance(rule, Constraint) and not rule.accepts(value.type):
                    message = f"{field.role} '{field.name}' must be {rule.description}, not {value.type}"
                    raise op.error(message, slip=RejectedType(op, value, rule))
                if isinstance(rule, Type) and value.type is not rule:
                    raise op.error(
                        f"{field.role} '{field.name}' must be {rule}, not {value.type}",
                        slip=_wrong_operand(op, value, rule),
                    )
        for field in fields:
            if isinstance(field.rule, Derived):
                self._verify_derived(op, field, field.rule)

    def _verify_derived(self, op: Operation, field: ValueField, rule: Derived) -> None:
        source = self.fields[rule.source]
        if isinstance(source, ValueField):
            source_type = next((value.type for value in source.values(op)), None)
        else:
            assert isinstance(source, AttrField)
            source_type = type_of(op.attrs[source.key])
        expected = None if source_type is None else rule.rule(source_type)
        for value in field.values(op):
            if value.type is not expected:
                wanted = rule.description if expected is None else f"{rule.description}, {expected}"
                raise op.error(
                    f"{field.role} '{field.name}' must have {wanted}, but is {value.type}",
                    slip=_wrong_operand(op, value, expected),
                )

    def _verify_regions(self, op: Operation) -> None:
        _verify_count(op, "region", len(op.regions), self.regions, Bodies)
        for field in self.regions:
            for region in field.regions(op):
                too_many = field.blocks != "any" and region.first is not region.last
                if too_many or (field.blocks == "one" and region.is_empty):
                    raise op.error(f"region '{field.name}' must have {field.blocks} block, not {len(region.blocks)}")


def _wrong_operand(op: Operation, value: Value, due: Type | None) -> WrongTypes | None:
    return None if due is None or value.op is op else WrongTypes([value], [due])


def _assign_spans(fields: Sequence[ValueField]) -> bool:
    """Give each group its fixed place, which is possible while at most one varies in size."""
    variable = [field.position for field in fields if field.arity != "one"]
    if len(variable) > 1:
        return False
    pivot = variable[0] if variable else len(fields)
    for field in fields:
        from_end = field.position - len(fields)
        start = field.position if field.position <= pivot else from_end
        field.span = slice(start, field.position + 1 if field.position < pivot else from_end + 1 or None)
    return True


def _verify_count(op: Operation, noun: str, actual: int, fields: Sequence[Field], variable: Any) -> None:
    fixed = sum(not isinstance(field, variable) for field in fields)
    if actual != fixed and (actual < fixed or fixed == len(fields)):
        raise op.error(f"takes {'at least ' * (fixed < len(fields))}{count(fixed, noun)}, but has {actual}")
