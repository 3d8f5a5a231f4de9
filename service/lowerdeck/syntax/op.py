"""The base class of op definitions. Declaring a subclass with a name registers it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from lowerdeck.ir.attributes import StringAttr
from lowerdeck.ir.fields import Field, Signature
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.syntax.formats import Format, FormatSpec
from lowerdeck.syntax.registry import DIALECTS, OPS

if TYPE_CHECKING:
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer

SEGMENTS_KEY = "operandSegmentSizes"


class _Definition(type):
    """Keeps ops free of a `__dict__`, and gives each class its signature."""

    def __new__(cls, title: str, bases: tuple[type, ...], body: dict[str, Any], name: str = "") -> _Definition:
        declared = {key: value for key, value in body.items() if isinstance(value, Field)}
        if clash := [key for key in declared if hasattr(Operation, key)]:
            raise TypeError(f"{title}: every op already has '{clash[0]}'; name the field otherwise and give its key")
        definition: Any = super().__new__(cls, title, bases, {**body, "__slots__": (), "declared_fields": declared})
        definition.signature = Signature(definition)
        for key, field in definition.signature.fields.items():
            setattr(definition, key, field)
        if definition.signature.effects and not _states_effects(definition):
            definition.effects, definition.has_derived_effects = definition.signature.effects, True
        if name:
            if name in OPS:
                raise TypeError(f"{name} is defined twice")
            definition.name = name
            OPS[name] = definition
            DIALECTS.add(name.partition(".")[0])
        made: _Definition = definition
        return made


def _states_effects(definition: type) -> bool:
    bodies = [vars(base) for base in definition.__mro__ if base is not Operation]
    return any("effects" in body and "has_derived_effects" not in body for body in bodies)


class Op(Operation, metaclass=_Definition):
    """A definition is a docstring whose first line sums it up, fields, traits, and a `format`.

    An op whose syntax no format can express overrides `parse` and `print`. One with neither has the generic form only.
    """

    format: ClassVar[FormatSpec | None] = None
    default_dialect: ClassVar[str] = ""  # the dialect whose ops may omit their prefix in this op's regions
    printed_as: ClassVar[tuple[str, ...]] = ()  # upstream's names for the results, where it does not number them

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        """Read what follows the op's name."""
        if cls.format is None:
            raise parser.error(f"'{cls.name}' has only the generic form", loc.token, hint="put its name in quotes")
        return _compiled(cls).parse(parser, loc)

    def print(self, printer: Printer) -> str:
        """What follows the op's name, with its leading space."""
        return _compiled(type(self)).print(printer, self)

    def result_names(self) -> tuple[str, ...]:
        """Override it for names that depend on the op. Equal neighbours are one group; the last name takes the rest."""
        return self.printed_as

    def argument_names(self) -> tuple[str, ...]:
        """Names for the arguments of its regions' entry blocks, instead of `%argN`."""
        return ()

    @property
    def has_custom_form(self) -> bool:
        return self.format is not None or type(self).print is not Op.print


@functools.cache
def _compiled(definition: type[Op]) -> Format:
    assert definition.format is not None
    return Format(definition, definition.format)


FamilyT = TypeVar("FamilyT", bound=Op)


def define(family: type[FamilyT], name: str, summary: str, **body: object) -> type[FamilyT]:
    """One more op of a family, for definitions that are rows of a table."""
    title = "".join(part.capitalize() for part in name.replace("_", ".").split(".")[1:]) + "Op"
    definition: Any = _Definition(
        title, (family,), {"__doc__": summary, "__module__": family.__module__, **body}, name=name
    )
    member: type[FamilyT] = definition
    return member


class UnregisteredOp(Op):
    """An op of an unknown dialect, which may do anything. It is parsed, printed and otherwise left alone."""

    # No attribute that a user writes has an empty name or one that is not encodable.
    NAME_KEY: ClassVar[str] = ""
    PROPERTIES_KEY: ClassVar[str] = "\ud800"

    name = "unregistered"
    is_registered = False
    has_graph_regions = True

    @property
    def full_name(self) -> str:
        written = self.attrs[self.NAME_KEY]
        assert isinstance(written, StringAttr)
        return written.value
