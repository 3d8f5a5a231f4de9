"""Parses ops, blocks and regions. Custom op syntax is written against this class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lowerdeck.ir.attributes import DenseArrayAttr, DictionaryAttr, StringAttr, quote
from lowerdeck.ir.diagnostics import CompileError, Note, count, did_you_mean
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, Region, Value
from lowerdeck.ir.slips import WrongTypes
from lowerdeck.ir.types import I32, FunctionType
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.cursor import ParseOptions, is_keyword
from lowerdeck.syntax.lexer import BYTECODE_MAGIC, Source
from lowerdeck.syntax.op import SEGMENTS_KEY, UnregisteredOp
from lowerdeck.syntax.registry import DIALECTS, OPS

# A use of a value whose type is not known yet: the position of its token.
OperandRef = int

_OUT_OF_SCOPE = (
    "a value defined in a region is not visible after it: pass it out with scf.yield or affine.yield, "
    "and use the op's result; a loop carries it in iter_args"
)


class Argument(NamedTuple):
    """An entry block argument that an op names ahead of its region."""

    ref: OperandRef
    type: Type


class _Definition(NamedTuple):
    values: Sequence[Value]
    at: int


@dataclass
class _Scope:
    """The names that one region defines."""

    values: list[str] = field(default_factory=list)
    blocks: dict[str, Block] = field(default_factory=dict)
    undefined_blocks: dict[str, int] = field(default_factory=dict)


def parse_module(source: Source, options: ParseOptions) -> Operation:
    """The text as one builtin.module, not yet verified."""
    if BYTECODE_MAGIC.match(source.text):
        hint = "send MLIR as text; mlir-opt prints a bytecode file as text"
        raise CompileError("bytecode", "the input is MLIR bytecode", Location.at(1, 1), hint=hint)
    parser = Parser(source, options)
    try:
        module = parser.module()
    except CompileError as error:
        raise (parser.refusal or error) from None
    if parser.refusal is not None:
        raise parser.refusal
    return module


class Parser(AttributeParser):
    def __init__(self, source: Source, options: ParseOptions) -> None:
        super().__init__(source, options)
        self._values: dict[str, _Definition] = {}
        self._forward: dict[str, dict[int, _Definition]] = {}
        self._scopes = [_Scope()]
        self.default_dialect = "builtin"
        self._deferred_locations: list[tuple[Location, int]] = []
        self.refusal: CompileError | None = None  # of the first unsupported op; it waits for that op's `loc(...)`

    def module(self) -> Operation:
        block = Block()
        while self.token:
            if self.accept("{-#"):
                while not self.accept("#-}"):
                    if not self.advance():
                        raise self.expected("'#-}'")
            elif self.token[0] in "#!":
                self.alias_definition()
            else:
                block.insert(self.operation())
        self._close_scope()
        self._reject_forward_uses(0)
        for loc, at in self._deferred_locations:
            self.pos = at
            loc.annotation = self.location()
        definition = OPS["builtin.module"]
        if block.first is block.last and isinstance(only := block.first, definition):
            only.detach()
            return only
        return definition(self.loc(0), regions=[Region(block)])

    # Values.

    def at_operand(self) -> bool:
        return self.tokens[self.pos][:1] == "%"

    def operand(self) -> OperandRef:
        at = self.pos
        if self.tokens[at][:1] != "%" or self.tokens[at] == "%":
            raise self.expected("a value such as %name")
        self.pos += 1
        return at

    def operands(self) -> list[OperandRef]:
        """Zero or more operands. A comma that no value follows is left for the caller."""
        if not self.at_operand():
            return []
        refs = [self.operand()]
        while self.token == "," and self.peek()[:1] == "%":
            self.pos += 1
            refs.append(self.operand())
        return refs

    def resolve(self, ref: OperandRef, type: Type) -> Value:
        token = self.tokens[ref]
        name, number = token, 0
        if "#" in token:
            name, _, digits = token.partition("#")
            number = int(digits[:10])
        definition = self._values.get(name)
        if definition is None:
            uses = self._forward.setdefault(name, {})
            definition, number = uses.setdefault(number, _Definition((Value(type),), ref)), 0
        elif number >= len(definition.values):
            raise self.error(f"{name} has only {count(len(definition.values), 'result')}", ref, code="undefined_value")
        value = definition.values[number]
        if value.type is not type:
            message = f"{token} is used here as {type}, but its type is {value.type}"
            notes = [Note("it got that type here", self.loc(definition.at))]
            raise CompileError("type_mismatch", message, self.loc(ref), notes=notes, slip=WrongTypes([value], [type]))
        return value

    def known_type(self, ref: OperandRef) -> Type | None:
        """The type of a value, if its definition has been read."""
        name, _, digits = self.tokens[ref].partition("#")
        definition, number = self._values.get(name), int(digits[:10] or 0)
        return definition.values[number].type if definition and number < len(definition.values) else None

    def resolve_all(self, refs: Sequence[OperandRef], types: Sequence[Type] | Type, loc: Location) -> list[Value]:
        """Resolves operands against one type each, or one type for all. `loc` is the op's location."""
        if isinstance(types, Type):
            return [self.resolve(ref, types) for ref in refs]
        if len(refs) != len(types):
            raise CompileError("syntax_error", f"{count(len(types), 'type')} for {count(len(refs), 'value')}", loc)
        return [self.resolve(ref, type) for ref, type in zip(refs, types, strict=True)]

    def typed_operands(self, loc: Location) -> list[Value]:
        """`%a, %b : i32, f32`, or nothing."""
        refs = self.operands()
        if not refs:
            return []
        self.expect(":", "and the types")
        return self.resolve_all(refs, self.types(), loc)

    def argument_name(self) -> OperandRef:
        """A name that is being defined."""
        if "#" in self.token and self.at_operand():
            raise self.error("a name that is being defined has no result number")
        return self.operand()

    def argument(self) -> Argument:
        """`%name : type`"""
        argument = Argument(self.argument_name(), self.colon_type())
        self.trailing_location()
        return argument

    def assignments(self) -> tuple[list[OperandRef], list[OperandRef]]:
        """`(%a = %x, %b = %y)`: the names defined, and their first values."""

        def assignment() -> tuple[OperandRef, OperandRef]:
            name = self.argument_name()
            self.expect("=")
            return name, self.operand()

        pairs = self.delimited("(", assignment)
        return [name for name, _ in pairs], [value for _, value in pairs]

    def _define(self, at: int, values: Sequence[Value]) -> None:
        name = self.tokens[at]
        if name in self._values:
            notes = [Note("the first definition is here", self.loc(self._values[name].at))]
            raise CompileError("redefinition", f"{name} is defined twice", self.loc(at), notes=notes)
        self._values[name] = _Definition(values, at)
        self._scopes[-1].values.append(name)
        if len(values) == 1:
            values[0].name = name
        else:
            for number, value in enumerate(values):
                value.name = f"{name}#{number}"
        if name in self._forward:
            for number, ((placeholder,), used_at) in self._forward.pop(name).items():
                if number < len(values) and values[number].type is not placeholder.type:
                    message = f"{name} is defined as {values[number].type}, but was used as {placeholder.type}"
                    raise CompileError("type_mismatch", message, self.loc(at), notes=[Note("here", self.loc(used_at))])
                placeholder.replace_uses(self.resolve(used_at, placeholder.type))

    def _reject_forward_uses(self, since: int) -> None:
        # The newest come last, so an older one ends the search.
        first = None
        for uses in reversed(self._forward.values()):
            at = next(iter(uses.values())).at
            if at < since:
                break
            first = at
        if first is not None:
            name = self.tokens[first]
            nearby = {token for token in self.tokens[max(since, first - 2000) : first] if token[:1] == "%"}
            hint = _OUT_OF_SCOPE if name in nearby else did_you_mean(name, sorted(nearby))
            raise self.error(f"{name[:80]} is not defined", first, code="undefined_value", hint=hint)

    # Ops.

    def operation(self) -> Operation:
        tokens, start = self.tokens, self.pos
        groups: list[tuple[int, int]] = []
        if tokens[start][:1] == "%":
            if tokens[start + 1] == "=" and "#" not in tokens[start]:
                groups.append((start, 1))
                self.pos += 2
            else:
                groups = self.separated(self._result_group)
                self.expect("=", "after the result names")
        op = self.generic_operation() if tokens[self.pos][:1] == '"' else self.custom_operation()
        if tokens[self.pos] == "loc":
            self.trailing_location(op.loc)
        if op.is_isolated and self._forward:
            self._reject_forward_uses(start)
        if groups:
            self._name_results(op, groups)
        return op

    def custom_operation(self) -> Operation:
        loc = Location(self.source, self.pos)
        name = self.tokens[self.pos]
        definition = OPS.get(name) or OPS.get(f"{self.default_dialect}.{name}")
        if definition is None:
            if not is_keyword(name):
                raise self.expected("an op", follows=False)
            raise self.unknown("op", name, OPS, self.pos)
        self.pos += 1
        outer, self.default_dialect = self.default_dialect, definition.default_dialect
        op = definition.parse(self, loc)
        self.default_dialect = outer
        return op

    def _result_group(self) -> tuple[int, int]:
        at = self.argument_name()
        size = self.unsigned_integer("a number of results") if self.accept(":") else 1
        if size == 0:
            raise self.error("a name stands for at least one result", at)
        return at, size

    def _name_results(self, op: Operation, groups: list[tuple[int, int]]) -> None:
        named = groups[0][1] if len(groups) == 1 else sum(size for _, size in groups)
        if named != len(op.results):
            message = f"'{op.full_name}' has {count(len(op.results), 'result')}, but the names are for {named}"
            raise self.error(message, groups[0][0])
        taken = 0
        for at, size in groups:
            self._define(at, op.results[taken : taken + size])
            taken += size

    def generic_operation(self) -> Operation:
        """`"name"(operands)[successors] <{properties}> (regions) {attributes} : type`"""
        loc = self.loc()
        name = self.string()
        definition = OPS.get(name)
        if definition is None and (
            not name or name.partition(".")[0] in DIALECTS or not self.options.allow_unregistered
        ):
            error = self.refusal or self.unknown("op", name, OPS, loc.token)
            if error.diagnostic.code != "unsupported":
                raise error
            self.refusal = error
        refs = self.delimited("(", self.operand)
        successors = self.delimited("[", self.successor) if self.token == "[" else []
        properties: Attribute | None = None
        if self.accept("<"):
            properties = self.attribute()
            self.expect(">")
        regions = self.delimited("(", self.region) if self.token == "(" else []
        attrs = self.attr_dict()
        self.expect(":", "and the op's function type")
        type = self.function_type() if self.token == "(" else self.type()
        if not isinstance(type, FunctionType):
            raise self.error("a generic op ends with a function type, as in (i32) -> f32", self.pos - 1)
        operands = self.resolve_all(refs, type.inputs, loc)
        if definition is None:
            attrs[UnregisteredOp.NAME_KEY] = StringAttr(name)
            if properties is not None:
                attrs[UnregisteredOp.PROPERTIES_KEY] = properties
            return UnregisteredOp(loc, operands, type.results, attrs, regions, successors)
        if isinstance(properties, DictionaryAttr):
            attrs.update(properties.entries)
        elif properties is not None:
            raise self.error(f"the properties of {quote(name)} must be a dictionary", loc.token)
        segments: tuple[int, ...] = ()
        if definition.signature.is_segmented:
            sizes = attrs.pop(SEGMENTS_KEY, None) or attrs.pop("operand_segment_sizes", None)
            segments = sizes.values if isinstance(sizes, DenseArrayAttr) else ()
            if isinstance(sizes, DenseArrayAttr) and sizes.element is not I32:
                self.tolerate(f"{SEGMENTS_KEY} must be an array<i32>", loc.token)
        return definition(loc, operands, type.results, attrs, regions, successors, segments)

    def trailing_location(self, loc: Location | None = None) -> None:
        """An optional `loc(...)`. Unlike other aliases, one used here may be defined later in the file."""
        if self.token != "loc":
            return
        loc = loc or self.loc()
        self.source.annotated[loc.token] = loc
        alias = self.peek(2)
        if self.peek() == "(" and alias[:1] == "#" and alias not in self.aliases and self.peek(3) == ")":
            self._deferred_locations.append((loc, self.pos))
            self.pos += 4
        else:
            loc.annotation = self.location()

    # Blocks and regions.

    def successor(self) -> Block:
        name, scope = self.token, self._scopes[-1]
        if name[:1] != "^" or name == "^":
            raise self.expected("a block name such as ^next")
        if name not in scope.blocks:
            scope.blocks[name] = Block()
            scope.undefined_blocks[name] = self.pos
        self.pos += 1
        return scope.blocks[name]

    def successor_and_operands(self, loc: Location) -> tuple[Block, list[Value]]:
        """`^name` or `^name(%a, %b : i32, f32)`"""
        block = self.successor()
        if not self.accept("("):
            return block, []
        values = self.typed_operands(loc)
        self.expect(")")
        return block, values

    def region(self, arguments: Sequence[Argument] = ()) -> Region:
        """`{ ... }`. It has no block only if it is empty and has no `arguments`."""
        self.expect("{", "to start a region")
        self.enter()
        self._scopes.append(_Scope())
        region = Region()
        if self.token[:1] == "^" and arguments:
            raise self.error("the entry block has no label here, because the op names its arguments")
        if arguments or self.token[:1] not in ("^", "}"):
            block = region.insert(Block(argument.type for argument in arguments))
            for argument, value in zip(arguments, block.args, strict=True):
                self._define(argument.ref, (value,))
            self._block_body(block)
        while not self.accept("}"):
            self._block_body(region.insert(self._block_header()))
        self._close_scope()
        self.leave()
        return region

    def _block_header(self) -> Block:
        name, scope = self.token, self._scopes[-1]
        if name in scope.blocks and name not in scope.undefined_blocks:
            raise self.error(f"the block {name[:80]} is defined twice", code="redefinition")
        block = self.successor()
        del scope.undefined_blocks[name]
        if self.token == "(":
            for ref, type in self.delimited("(", self.argument):
                self._define(ref, (block.add_argument(type),))
        self.expect(":", "after the block's name")
        return block

    def _block_body(self, block: Block) -> None:
        while (first := self.tokens[self.pos][:1]) not in ("^", "}"):
            if not first:
                raise self.expected("'}' to close the region")
            block.insert(self.operation())

    def _close_scope(self) -> None:
        scope = self._scopes.pop()
        for name, at in scope.undefined_blocks.items():
            hint = did_you_mean(name, scope.blocks.keys() - scope.undefined_blocks.keys())
            raise self.error(
                f"the block {name[:80]} is not defined in this region", at, code="undefined_block", hint=hint
            )
        for name in scope.values:
            del self._values[name]
