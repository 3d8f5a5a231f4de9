"""Kinds of attribute field: what each accepts, its plain Python value, and its spelling in a custom form."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from lowerdeck.ir.affine import AffineMap, IntegerSet
from lowerdeck.ir.attributes import (
    UNIT,
    ArrayAttr,
    DenseArrayAttr,
    DictionaryAttr,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    TypeAttr,
    type_of,
)
from lowerdeck.ir.fields import AttrKind
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.types import I1, I32, I64, INDEX, FunctionType, IndexType, IntegerType
from lowerdeck.syntax.cursor import is_keyword
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS

if TYPE_CHECKING:
    from lowerdeck.syntax.attribute_parser import AttributeParser
    from lowerdeck.syntax.printer import Printer

T = TypeVar("T")
AttrT = TypeVar("AttrT", bound=Attribute)
TypeT = TypeVar("TypeT", bound=Type)


class Kind(AttrKind[T]):
    def is_next(self, parser: AttributeParser) -> bool:
        """Whether such an attribute starts at the cursor. Called only for a field that opens an optional group."""
        return parser.token not in (":", "{", "}", ")", ",", "") and parser.token[0] != "%"

    def parse(self, parser: AttributeParser) -> Attribute:
        return parser.attribute()

    def print(self, printer: Printer, attr: Any) -> str:
        return printer.attribute(attr)


class Instance(Kind[AttrT]):
    """The attribute itself, of one class."""

    def __init__(self, kind: type[AttrT], description: str, test: Callable[[AttrT], bool] | None = None) -> None:
        self.kind, self.description, self.test = kind, description, test

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, self.kind) and (self.test is None or self.test(attr))


class Integer(Kind[int]):
    def __init__(
        self, type: IntegerType | IndexType = I64, description: str = "", test: Callable[[int], bool] | None = None
    ) -> None:
        self.type, self.test = type, test
        self.description = f"{description or 'an integer'} of type {type}"

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, IntegerAttr) and attr.type is self.type and (not self.test or self.test(attr.value))

    def unwrap(self, attr: IntegerAttr) -> int:
        return attr.value

    def wrap(self, value: int) -> Attribute:
        return IntegerAttr(value, self.type)

    def is_next(self, parser: AttributeParser) -> bool:
        return parser.at_integer()

    def parse(self, parser: AttributeParser) -> Attribute:
        return parser.attribute(self.type)

    def print(self, printer: Printer, attr: IntegerAttr) -> str:
        return str(attr.value)


class _Boolean(Kind[bool]):
    description = "true or false"

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, IntegerAttr) and attr.type is I1

    def unwrap(self, attr: IntegerAttr) -> bool:
        return bool(attr.value)

    def wrap(self, value: bool) -> Attribute:
        return IntegerAttr(value, I1)


class _Flag(Kind[bool]):
    """A unit attribute. Declare it with `default=False`; in a format it is the anchor of an optional keyword."""

    description = "a unit attribute"

    def accepts(self, attr: Attribute) -> bool:
        return attr is UNIT

    def unwrap(self, attr: Attribute) -> bool:
        return True

    def wrap(self, value: bool) -> Attribute | None:
        return UNIT if value else None

    def parse(self, parser: AttributeParser) -> Attribute:
        return UNIT

    def print(self, printer: Printer, attr: Attribute) -> str:
        return ""


class _String(Kind[str]):
    description = "a string"

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, StringAttr)

    def unwrap(self, attr: StringAttr) -> str:
        return attr.value

    def wrap(self, value: str) -> Attribute:
        return StringAttr(value)

    def is_next(self, parser: AttributeParser) -> bool:
        return parser.token.startswith('"')

    def parse(self, parser: AttributeParser) -> Attribute:
        return StringAttr(parser.string())


class _SymbolName(_String):
    """A string that is written `@name`."""

    def is_next(self, parser: AttributeParser) -> bool:
        return parser.at_symbol()

    def parse(self, parser: AttributeParser) -> Attribute:
        return StringAttr(parser.symbol_name())

    def print(self, printer: Printer, attr: StringAttr) -> str:
        return SymbolRefAttr(attr.value).text


class _FlatSymbol(Kind[str]):
    description = "a symbol such as @name"

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, SymbolRefAttr) and not attr.nested

    def unwrap(self, attr: SymbolRefAttr) -> str:
        return attr.root

    def wrap(self, value: str) -> Attribute:
        return SymbolRefAttr(value)

    def is_next(self, parser: AttributeParser) -> bool:
        return parser.at_symbol()

    def parse(self, parser: AttributeParser) -> Attribute:
        return parser.symbol_ref()


class TypeOf(Kind[TypeT]):
    def __init__(self, kind: type[TypeT], description: str) -> None:
        self.kind, self.description = kind, description

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, TypeAttr) and isinstance(attr.value, self.kind)

    def unwrap(self, attr: TypeAttr) -> TypeT:
        assert isinstance(attr.value, self.kind)
        return attr.value

    def wrap(self, value: TypeT) -> Attribute:
        return TypeAttr(value)

    def parse(self, parser: AttributeParser) -> Attribute:
        return TypeAttr(parser.type())


class IntegerArray(Kind[tuple[int, ...]]):
    """`array<i64: 1, 2>`, written `[1, 2]` in a custom form."""

    def __init__(self, element: IntegerType) -> None:
        self.element = element
        self.description = f"an array<{element}>"

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, DenseArrayAttr) and attr.element is self.element

    def unwrap(self, attr: DenseArrayAttr) -> tuple[int, ...]:
        return attr.values

    def wrap(self, value: Sequence[int]) -> Attribute:
        return DenseArrayAttr(self.element, tuple(value))

    def is_next(self, parser: AttributeParser) -> bool:
        return parser.token == "["

    def parse(self, parser: AttributeParser) -> Attribute:
        return self.wrap(parser.delimited("[", lambda: parser.integer(bits=self.element.width)))

    def print(self, printer: Printer, attr: DenseArrayAttr) -> str:
        return str(list(attr.values))


class ArrayOf(Kind[tuple[T, ...]]):
    def __init__(self, item: AttrKind[T]) -> None:
        self.item = item
        self.description = f"a list, each item {item.description}"

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, ArrayAttr) and all(map(self.item.accepts, attr.items))

    def unwrap(self, attr: ArrayAttr) -> tuple[T, ...]:
        return tuple(map(self.item.unwrap, attr.items))

    def wrap(self, value: Sequence[T]) -> Attribute:
        return ArrayAttr(tuple(self.item.wrap(item) or UNIT for item in value))


class Cases(Kind[str]):
    """A choice that is stored as an integer and written as a keyword, such as a comparison's predicate."""

    def __init__(self, cases: Sequence[str] | Mapping[str, int], type: IntegerType = I64, quoted: bool = False) -> None:
        self.numbers = dict(cases) if isinstance(cases, Mapping) else {case: i for i, case in enumerate(cases)}
        self.cases = {number: case for case, number in self.numbers.items()}
        self.type, self.quoted = type, quoted
        self.description = f"the {type} that stands for one of {', '.join(self.numbers)}"

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, IntegerAttr) and attr.type is self.type and attr.value in self.cases

    def unwrap(self, attr: IntegerAttr) -> str:
        return self.cases[attr.value]

    def wrap(self, value: str) -> Attribute:
        return IntegerAttr(self.numbers[value], self.type)

    def is_next(self, parser: AttributeParser) -> bool:
        return parser.token.strip('"') in self.numbers

    def parse(self, parser: AttributeParser) -> Attribute:
        return self.wrap(parser.one_of(self.numbers))

    def print(self, printer: Printer, attr: IntegerAttr) -> str:
        return f'"{self.unwrap(attr)}"' if self.quoted else self.unwrap(attr)


class EnumAttr(Attribute):
    """`#arith.fastmath<nnan,ninf>`, or, when not `bracketed`, `#gpu<dim x>`."""

    mnemonic: str
    cases: tuple[str, ...]
    bracketed: bool = True

    @property
    def body(self) -> str:
        return f"<{', '.join(self.cases)}>" if self.bracketed else ", ".join(self.cases)

    def spell(self) -> str:
        return (
            f"#{self.mnemonic}{self.body}" if self.bracketed else f"#{self.mnemonic.replace('.', '<', 1)} {self.body}>"
        )


class _DialectEnum(Kind[T]):
    """Constructing an instance registers its attribute."""

    def __init__(self, mnemonic: str, cases: Iterable[str], bracketed: bool = True) -> None:
        self.mnemonic, self.cases, self.bracketed = mnemonic, tuple(cases), bracketed
        self.description = f"a #{mnemonic}"
        ATTRIBUTE_PARSERS[mnemonic] = self.parse

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, EnumAttr) and attr.mnemonic == self.mnemonic

    def is_next(self, parser: AttributeParser) -> bool:
        return parser.token == "<" if self.bracketed else is_keyword(parser.token) and parser.token in self.cases

    def parse(self, parser: AttributeParser) -> Attribute:
        if parser.token.startswith("#"):
            return parser.attribute()
        if not self.bracketed:
            return self.parse_cases(parser)
        parser.expect("<")
        attr = self.parse_cases(parser)
        parser.expect(">")
        return attr

    def parse_cases(self, parser: AttributeParser) -> EnumAttr:
        return EnumAttr(self.mnemonic, (parser.one_of(self.cases),), self.bracketed)

    def print(self, printer: Printer, attr: EnumAttr) -> str:
        return attr.body


class Enum(_DialectEnum[str]):
    """A dialect attribute that holds one of its cases."""

    def unwrap(self, attr: EnumAttr) -> str:
        return attr.cases[0]

    def wrap(self, value: str) -> EnumAttr:
        return EnumAttr(self.mnemonic, (value,), self.bracketed)


class Flags(_DialectEnum[frozenset[str]]):
    """A dialect attribute that holds any of its cases. `none` names the empty set and `every` the full one."""

    def __init__(self, mnemonic: str, cases: Iterable[str], every: str | None = None) -> None:
        super().__init__(mnemonic, cases)
        self.groups = {"none": frozenset[str](), **({every: frozenset(self.cases)} if every else {})}

    def unwrap(self, attr: EnumAttr) -> frozenset[str]:
        return self.groups.get(attr.cases[0], frozenset(attr.cases))

    def wrap(self, value: frozenset[str]) -> EnumAttr:
        named = tuple(name for name, group in self.groups.items() if group == value)
        return EnumAttr(self.mnemonic, named or tuple(case for case in self.cases if case in value))

    def parse_cases(self, parser: AttributeParser) -> EnumAttr:
        words = parser.separated(lambda: parser.one_of((*self.groups, *self.cases)))
        return self.wrap(frozenset().union(*(self.groups.get(word, {word}) for word in words)))


NO_FLAGS = frozenset[str]()

ANY_ATTR = Instance(Attribute, "an attribute")
TYPED_ATTR = Instance(Attribute, "a number or dense elements with a type", lambda attr: type_of(attr) is not None)
ARRAY = Instance(ArrayAttr, "a list")
DICTIONARY = Instance(DictionaryAttr, "a dictionary")
AFFINE_MAP = Instance(AffineMap, "an affine map")
INTEGER_SET = Instance(IntegerSet, "an affine set")
SYMBOL_REF = Instance(SymbolRefAttr, "a symbol such as @name or @module::@name")
I32_ATTR, I64_ATTR, INDEX_ATTR = Integer(I32), Integer(I64), Integer(INDEX)
ALIGNMENT = Integer(I64, "a positive power of two", lambda value: value > 0 and value.bit_count() == 1)
I32_ARRAY, I64_ARRAY = IntegerArray(I32), IntegerArray(I64)
BOOLEAN, FLAG, STRING, SYMBOL_NAME, FLAT_SYMBOL = _Boolean(), _Flag(), _String(), _SymbolName(), _FlatSymbol()
TYPE = TypeOf(Type, "a type")
FUNCTION_TYPE = TypeOf(FunctionType, "a function type")
