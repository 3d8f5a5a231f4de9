"""Sequences of steps, and the ops that repeat them or choose between them."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.function_like import (
    DICTIONARIES,
    SIGNATURE_KEYS,
    parse_function,
    print_signature,
)
from lowerdeck.dialects.transform.base import SIGNATURE, AnyOrder, Keyword, QueryOp, TransformOp
from lowerdeck.dialects.transform.types import HANDLE_OR_PARAM, OP_HANDLE
from lowerdeck.ir.attributes import ArrayAttr, SymbolRefAttr
from lowerdeck.ir.diagnostics import Note, count
from lowerdeck.ir.fields import Attr, Bodies, Body, Operand, Operands, OptionalAttr, OptionalOperand, Result, Results
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Block, Operation, types_of
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I32, spell_types
from lowerdeck.syntax.formats import Element, OpState, ensure_terminator
from lowerdeck.syntax.kinds import FLAG, FUNCTION_TYPE, STRING, SYMBOL_NAME, SYMBOL_REF, ArrayOf, Cases
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

FAILURE_MODE = Cases({"propagate": 1, "suppress": 2}, I32)
_YIELD = "transform.yield"


class YieldOp(Op, name=_YIELD):
    """Ends a sequence, and gives its results."""

    values = Operands(HANDLE_OR_PARAM)
    format = "$values attr-dict (? : type($values) ?)"
    is_terminator = True


def verify_steps(op: Operation, block: Block, arguments: Sequence[Type] | None, results: Sequence[Type]) -> None:
    """Checks a block of steps. With `arguments` None, it takes a handle to ops and then anything."""
    if arguments is None:
        if not block.args or not OP_HANDLE.accepts(block.args[0].type):
            raise op.error("needs a handle to ops, such as !transform.any_op, as its block's first argument")
    elif block.arg_types != tuple(arguments):
        raise op.error(f"passes ({spell_types(arguments)}), but its block takes ({spell_types(block.arg_types)})")
    for argument in block.args:
        if not HANDLE_OR_PARAM.accepts(argument.type):
            raise op.error(f"takes handles and parameters only, not {argument.type}")
    end = block.last
    if end is None or not end.is_terminator or end.dialect != "transform":
        raise op.error(f"must end with {_YIELD}")
    if end.operand_types != tuple(results):
        raise end.error(f"yields ({spell_types(end.operand_types)}), but ({spell_types(results)}) is due")
    for step in block.ops[:-1]:
        if not isinstance(step, TransformOp):
            raise step.error("is not a step of a schedule", notes=[Note("the schedule is here", op.loc)])


class NamedSequenceOp(Op, name="transform.named_sequence"):
    """A sequence of steps with a name. The interpreter starts at @__transform_main."""

    sym_name = Attr(SYMBOL_NAME)
    function_type = Attr(FUNCTION_TYPE)
    sym_visibility = OptionalAttr(STRING)
    arg_attrs = OptionalAttr(DICTIONARIES)
    res_attrs = OptionalAttr(DICTIONARIES)
    body = Body("at most one")
    is_symbol = is_isolated = True

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        return parse_function(cls, parser, loc)

    def print(self, printer: Printer) -> str:
        prefix = "" if self.sym_visibility is None else f" {self.sym_visibility}"
        signature = print_signature(printer, self, self.function_type)
        body = "" if self.body.is_empty else " " + printer.region(self.body, arguments=False)
        return f"{prefix} {signature}{printer.attr_dict(self, SIGNATURE_KEYS, keyword=True)}{body}"

    def consumes_argument(self, position: int) -> bool:
        return self.arg_attrs is not None and "transform.consumed" in self.arg_attrs[position].mapping

    def verify(self) -> None:
        type = self.function_type
        for dictionaries, types in ((self.arg_attrs, type.inputs), (self.res_attrs, type.results)):
            if dictionaries is not None and len(dictionaries) != len(types):
                raise self.error(f"has attributes for {count(len(dictionaries), 'value')}, not {len(types)}")

    def verify_regions(self) -> None:
        if not self.body.is_empty:
            verify_steps(self, self.body.entry, self.function_type.inputs, self.function_type.results)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        if self.parent_op is not None and "transform.with_named_sequence" not in self.parent_op.attrs:
            raise self.error("must be in a module that has the attribute transform.with_named_sequence")


def sequence_named(user: Operation, name: SymbolRefAttr, symbols: SymbolTables) -> NamedSequenceOp:
    return symbols.require(user, name, NamedSequenceOp)


def _verify_passed(op: Operation, what: str, given: Sequence[Type], due: Sequence[Type], callee: Operation) -> None:
    """Handles to ops of different names may be passed for each other, and so may parameters."""
    if [type(each) for each in given] != [type(each) for each in due]:
        message = f"has ({spell_types(given)}) for {what}, where ({spell_types(due)}) is due"
        raise op.error(message, notes=[Note("the sequence is here", callee.loc)])


class _SequenceOperands(Element):
    """`%root, %extra : type, type`, or nothing. The types may be in parentheses."""

    def parse(self, parser: Parser, state: OpState) -> None:
        if refs := parser.operands():
            parser.expect(":")
            state.operands.update(root=refs[:1], extra_bindings=refs[1:])
            state.types["operands"] = parser.delimited("(", parser.type) if parser.token == "(" else parser.types()

    def print(self, printer: Printer, op: Operation) -> str:
        types = spell_types(op.operand_types)
        return f"{printer.names(op.operands)} : {f'({types})' if op.operands[1:] else types}" if op.operands else ""


class SequenceOp(QueryOp, name="transform.sequence"):
    """Runs its steps in order. With `failures(suppress)`, it goes on after a step that does not apply."""

    failure_propagation_mode = Attr(FAILURE_MODE)
    root = OptionalOperand(OP_HANDLE)
    extra_bindings = Operands(HANDLE_OR_PARAM)
    outputs = Results(OP_HANDLE)
    body = Body("one", _YIELD)
    format = (
        _SequenceOperands(),
        "(? -> type($outputs) ?) failures ( $failure_propagation_mode ) attr-dict-with-keyword $body",
    )
    default_dialect = "transform"

    def verify_regions(self) -> None:
        if self.root is None and (self.operands or isinstance(self.parent_op, TransformOp | NamedSequenceOp)):
            raise self.error("needs a root operand, unless it is the outermost op of a schedule")
        verify_steps(self, self.body.entry, self.operand_types or None, self.result_types)


class IncludeOp(QueryOp, name="transform.include"):
    """Runs a named sequence."""

    target = Attr(SYMBOL_REF)
    failure_propagation_mode = Attr(FAILURE_MODE)
    arguments = Operands(HANDLE_OR_PARAM)
    arg_attrs = OptionalAttr(DICTIONARIES)
    res_attrs = OptionalAttr(DICTIONARIES)
    outputs = Results(HANDLE_OR_PARAM)
    format = f"$target failures ( $failure_propagation_mode ) ( $arguments ) {SIGNATURE}"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        callee = sequence_named(self, self.target, symbols)
        _verify_passed(self, "the arguments", self.operand_types, callee.function_type.inputs, callee)
        _verify_passed(self, "the results", self.result_types, callee.function_type.results, callee)


class ForeachOp(QueryOp, name="transform.foreach"):
    """Runs its steps once for each item of its operands."""

    targets = Operands(HANDLE_OR_PARAM)
    with_zip_shortest = Attr(FLAG, default=False)
    outputs = Results(HANDLE_OR_PARAM)
    body = Body("one", _YIELD)
    format = ("$targets", Keyword("with_zip_shortest"), ": type($targets) (? -> type($outputs) ?) $body attr-dict")

    def verify_regions(self) -> None:
        verify_steps(self, self.body.entry, self.operand_types, self.result_types)


class AlternativesOp(TransformOp, name="transform.alternatives"):
    """Tries each of its regions on a copy of an isolated op, and keeps what the first to succeed makes."""

    scope = OptionalOperand(OP_HANDLE)
    outputs = Results(OP_HANDLE)
    alternatives = Bodies("one", _YIELD)
    is_isolated = True
    consumes = ("scope",)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        scope = parser.typed_operands(loc)
        results = parser.types() if parser.accept("->") else []
        attrs = parser.keyword_attr_dict()
        regions = parser.separated(parser.region)
        for region in regions:
            ensure_terminator(region, _YIELD, loc)
        return cls(loc, scope, results, attrs, regions)

    def print(self, printer: Printer) -> str:
        scope = f" {printer.typed(self.operands)}" if self.operands else ""
        results = f" -> {spell_types(self.result_types)}" if self.results else ""
        regions = ", ".join(printer.region(region, elide_terminator=True) for region in self.regions)
        return f"{scope}{results}{printer.attr_dict(self, keyword=True)} {regions}"

    def verify_regions(self) -> None:
        for region in self.regions:
            verify_steps(self, region.entry, self.operand_types or None, self.result_types)


class CollectMatchingOp(QueryOp, name="transform.collect_matching"):
    """Gathers what a matcher yields for each op inside `root` that it accepts."""

    root = Operand(OP_HANDLE)
    matcher = Attr(SYMBOL_REF)
    outputs = Results(HANDLE_OR_PARAM)
    format = f"$matcher in $root {SIGNATURE}"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        matcher = sequence_named(self, self.matcher, symbols)
        _verify_passed(self, "the matcher", self.operand_types, matcher.function_type.inputs, matcher)
        _verify_passed(self, "the results", self.result_types, matcher.function_type.results, matcher)


class _Rules(Element):
    """`@matcher -> @action, ...`"""

    keys = ("matchers", "actions")

    def parse(self, parser: Parser, state: OpState) -> None:
        def rule() -> tuple[SymbolRefAttr, SymbolRefAttr]:
            matcher = parser.symbol_ref()
            parser.expect("->")
            return matcher, parser.symbol_ref()

        for key, names in zip(self.keys, zip(*parser.separated(rule), strict=True), strict=True):
            state.attrs[key] = ArrayAttr(names)

    def print(self, printer: Printer, op: ForeachMatchOp) -> str:
        return ", ".join(f"{matcher} -> {action}" for matcher, action in zip(op.matchers, op.actions, strict=True))


class _ForwardedInputs(Element):
    def parse(self, parser: Parser, state: OpState) -> None:
        state.operands["forwarded_inputs"] = parser.operands() if parser.accept(",") else ()

    def print(self, printer: Printer, op: ForeachMatchOp) -> str:
        return "".join(f", {printer.name(value)}" for value in op.forwarded_inputs)


class ForeachMatchOp(QueryOp, name="transform.foreach_match"):
    """For each op inside `root`, runs the action of the first matcher that accepts it."""

    root = Operand(OP_HANDLE)
    forwarded_inputs = Operands(HANDLE_OR_PARAM)
    restrict_root = Attr(FLAG, default=False)
    flatten_results = Attr(FLAG, default=False)
    matchers = Attr(ArrayOf(SYMBOL_REF))
    actions = Attr(ArrayOf(SYMBOL_REF))
    updated = Result(OP_HANDLE)
    forwarded_outputs = Results(HANDLE_OR_PARAM)
    format = (
        AnyOrder(Keyword("restrict_root"), Keyword("flatten_results")),
        *("in $root", _ForwardedInputs(), _Rules(), SIGNATURE),
    )

    def verify(self) -> None:
        if len(self.matchers) != len(self.actions) or not self.matchers:
            raise self.error("needs at least one matcher, and one action for each")

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        for names in zip(self.matchers, self.actions, strict=True):
            matcher, action = (sequence_named(self, name, symbols) for name in names)
            found, taken = matcher.function_type, action.function_type
            _verify_passed(self, "the matcher", self.operand_types, found.inputs, matcher)
            _verify_passed(self, "the action", found.results, taken.inputs, action)
            _verify_passed(self, "the results", types_of(self.forwarded_outputs), taken.results, action)
