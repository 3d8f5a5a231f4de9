"""What the functions, calls and returns of every dialect share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lowerdeck.ir.attributes import ArrayAttr, DictionaryAttr, StringAttr, SymbolRefAttr, TypeAttr
from lowerdeck.ir.diagnostics import Note, count
from lowerdeck.ir.fields import Attr, Body, Operands, OptionalAttr
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation, Region, Value, types_of
from lowerdeck.ir.slips import WrongTypes, WrongYield
from lowerdeck.ir.symbols import symbol_name
from lowerdeck.ir.types import FunctionType, spell_results, spell_types
from lowerdeck.syntax.kinds import DICTIONARY, STRING, SYMBOL_NAME, ArrayOf
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Argument, Parser
from lowerdeck.syntax.printer import Printer

VISIBILITIES = ("public", "private", "nested")
DICTIONARIES = ArrayOf(DICTIONARY)
SIGNATURE_KEYS = ("sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")


class FunctionLike(Op):
    """Subclasses declare `function_type`, and provide its argument and result types."""

    sym_name = Attr(SYMBOL_NAME)
    sym_visibility = OptionalAttr(STRING)
    arg_attrs = OptionalAttr(DICTIONARIES)
    res_attrs = OptionalAttr(DICTIONARIES)
    body = Body()
    is_symbol = is_isolated = is_affine_scope = is_allocation_scope = True

    @property
    def type(self) -> FunctionType:
        written = self.attrs["function_type"]
        assert isinstance(written, TypeAttr) and isinstance(written.value, FunctionType)
        return written.value

    @property
    def is_declaration(self) -> bool:
        return self.body.is_empty

    def verify(self) -> None:
        for dictionaries, types, noun in (
            (self.arg_attrs, self.type.inputs, "argument"),
            (self.res_attrs, self.type.results, "result"),
        ):
            if dictionaries is not None and len(dictionaries) != len(types):
                raise self.error(f"has {count(len(types), noun)}, but attributes for {len(dictionaries)}")
            for key in (key for dictionary in dictionaries or () for key in dictionary.mapping):
                if "." not in key:
                    raise self.error(f"{noun}s take only attributes with a dialect prefix, not '{key}'")
        if not self.is_declaration:
            self.verify_entry_block()

    def verify_entry_block(self) -> None:
        if self.body.entry.arg_types != self.type.inputs:
            taken = spell_types(self.body.entry.arg_types)
            raise self.error(f"takes ({spell_types(self.type.inputs)}), but its entry block takes ({taken})")

    def print_signature(self, printer: Printer, *, variadic: bool = False) -> str:
        return print_signature(printer, self, self.type, variadic=variadic)

    def print_body(self, printer: Printer) -> str:
        return "" if self.is_declaration else " " + printer.region(self.body, arguments=False)


def print_signature(printer: Printer, op: Operation, type: FunctionType, *, variadic: bool = False) -> str:
    """`@name(%a: i32 {attrs}) -> f32`"""
    arg_attrs, res_attrs = (getattr(op, key) for key in ("arg_attrs", "res_attrs"))
    inputs = _with_attrs(type.inputs, arg_attrs)
    if (entry := op.regions[0].first) is not None:
        inputs = [f"{printer.name(arg)}: {text}" for arg, text in zip(entry.args, inputs, strict=False)]
    arrow = f" -> {print_results(type.results, res_attrs)}" if type.results else ""
    return f"{SymbolRefAttr(symbol_name(op) or '')}({', '.join(inputs + ['...'] * variadic)}){arrow}"


def _with_attrs(types: Sequence[Type], dictionaries: Sequence[DictionaryAttr] | None) -> list[str]:
    pairs = zip(types, dictionaries or [DictionaryAttr()] * len(types), strict=True)
    return [f"{type} {attrs}" if attrs.entries else type.text for type, attrs in pairs]


def print_inputs(types: Sequence[Type], dictionaries: Sequence[DictionaryAttr] | None) -> str:
    return f"({', '.join(_with_attrs(types, dictionaries))})"


def print_results(types: Sequence[Type], dictionaries: Sequence[DictionaryAttr] | None) -> str:
    has_attrs = any(dictionary.entries for dictionary in dictionaries or ())
    return print_inputs(types, dictionaries) if has_attrs else spell_results(types)


@dataclass
class WrittenSignature:
    """`attrs` holds the attributes of the arguments and results, if any has some."""

    arguments: list[Argument] = field(default_factory=list)
    inputs: list[Type] = field(default_factory=list)
    results: list[Type] = field(default_factory=list)
    attrs: dict[str, Attribute] = field(default_factory=dict)
    variadic: bool = False

    @property
    def type(self) -> FunctionType:
        return FunctionType(tuple(self.inputs), tuple(self.results))


def parse_signature(parser: Parser, *, allow_variadic: bool = False) -> WrittenSignature:
    """`(%a: i32 {attrs}) -> f32`, with every argument named or none."""
    written = WrittenSignature()

    def argument() -> DictionaryAttr | None:
        if written.variadic:
            raise parser.error("'...' must come last")
        if allow_variadic and parser.accept("..."):
            written.variadic = True
            return None
        if written.inputs and parser.at_operand() != bool(written.arguments):
            raise parser.expected(
                "a name, as for the other arguments" if written.arguments else "a type with no name", follows=False
            )
        name = parser.argument_name() if parser.at_operand() else None
        written.inputs.append(parser.type() if name is None else parser.colon_type())
        if name is not None:
            written.arguments.append(Argument(name, written.inputs[-1]))
        attrs = DictionaryAttr.of(parser.attr_dict())
        parser.trailing_location()
        return attrs

    def result() -> DictionaryAttr:
        written.results.append(parser.type())
        return DictionaryAttr.of(parser.attr_dict())

    def keep(key: str, item: Callable[[], DictionaryAttr | None]) -> None:
        dictionaries = tuple(attrs for attrs in parser.delimited("(", item) if attrs is not None)
        if any(attrs.entries for attrs in dictionaries):
            written.attrs[key] = ArrayAttr(dictionaries)

    keep("arg_attrs", argument)
    if parser.accept("->"):
        if parser.token == "(":
            keep("res_attrs", result)
        else:
            written.results.append(parser.type())
    return written


def parse_attributes(parser: Parser, name: str, type: Type, shown: dict[str, Attribute]) -> dict[str, Attribute]:
    """A function's `attributes {...}`, merged with those that its signature has `shown`."""
    at = parser.pos
    attrs = parser.keyword_attr_dict()
    shown = {**shown, "sym_name": StringAttr(name), "function_type": TypeAttr(type)}
    for key in attrs.keys() & shown.keys():
        raise parser.error(f"'{key}' comes from the signature, and cannot be given as an attribute", at)
    return {**attrs, **shown}


def parse_body(parser: Parser, arguments: Sequence[Argument]) -> Region:
    if parser.token != "{":
        return Region()
    at = parser.pos
    body = parser.region(arguments)
    if body.is_empty:
        raise parser.error(
            "a function's body cannot be empty", at, hint="add a return, or drop the braces to declare it"
        )
    return body


def parse_function(definition: type[Op], parser: Parser, loc: Location) -> Operation:
    """`private @name(...) -> ... attributes {...} { ... }`"""
    visibility = parser.accept_one_of(VISIBILITIES)
    name = parser.symbol_name()
    written = parse_signature(parser)
    if visibility is not None:
        written.attrs["sym_visibility"] = StringAttr(visibility)
    attrs = parse_attributes(parser, name, written.type, written.attrs)
    return definition(loc, attrs=attrs, regions=[parse_body(parser, written.arguments)])


class ReturnLike(Op):
    """A terminator that returns from its parent function."""

    values = Operands()
    format = "attr-dict (? $values : type($values) ?)"
    effects = Effect.NONE
    is_terminator = True

    def verify(self) -> None:
        function = self.parent_op
        if isinstance(function, FunctionLike) and self.operand_types != function.type.results:
            given, due = spell_types(self.operand_types), spell_types(function.type.results)
            message = f"returns ({given}), but {SymbolRefAttr(function.sym_name)} returns ({due})"
            raise self.error(
                message,
                notes=[Note("the function is declared here", function.loc)],
                slip=WrongYield(self, self.operands, function.type.results),
            )


def verify_call(call: Operation, arguments: Sequence[Value], callee: FunctionLike) -> None:
    actual = FunctionType(types_of(arguments), call.result_types)
    if actual is not callee.type:
        message = f"calls {SymbolRefAttr(callee.sym_name)} as {actual}, but its type is {callee.type}"
        raise call.error(
            message,
            notes=[Note("the function is declared here", callee.loc)],
            slip=WrongTypes(arguments, callee.type.inputs),
        )
