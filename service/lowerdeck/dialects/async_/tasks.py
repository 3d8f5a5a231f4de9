"""Tasks, and the ops that wait for them."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects import func, loops
from lowerdeck.dialects.async_.types import GROUP, TOKEN, TOKEN_OR_VALUE, VALUE, ValueType
from lowerdeck.dialects.function_like import DICTIONARIES, verify_call
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, OptionalAttr, OptionalResult, Result, Results
from lowerdeck.ir.interfaces import CallLike
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import INDEX, spell_results
from lowerdeck.syntax.kinds import FLAT_SYMBOL
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Argument, Parser
from lowerdeck.syntax.printer import Printer


def payloads(types: Sequence[Type]) -> tuple[Type, ...]:
    """What the async values among these types hold."""
    return tuple(type.payload for type in types if isinstance(type, ValueType))


class ExecuteOp(Op, name="async.execute"):
    """Runs its region as a task, once its operands are available."""

    dependencies = Operands(TOKEN)
    inputs = Operands(VALUE)
    token = Result(TOKEN)
    outputs = Results(VALUE)
    body = Body("one", "async.yield")
    is_allocation_scope = has_own_frame = True
    printed_as = ("token", "bodyResults")

    def verify(self) -> None:
        loops.verify_body_arguments(self, payloads(self.operand_types))

    def verify_regions(self) -> None:
        end = self.body.entry.terminator
        loops.verify_yielded(self, end, end.operands, payloads(self.result_types))

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        tokens = parser.resolve_all(parser.delimited("[", parser.operand) if parser.token == "[" else [], TOKEN, loc)

        def unwrapped() -> tuple[Value, Argument]:
            ref = parser.operand()
            parser.expect("as")
            name, type = parser.argument_name(), parser.colon_type()
            if not isinstance(type, ValueType):
                raise parser.error(f"only an async value can be unwrapped, not {type}", name)
            return parser.resolve(ref, type), Argument(name, type.payload)

        pairs = parser.delimited("(", unwrapped) if parser.token == "(" else []
        types, attrs = parser.optional_arrow_types(), parser.keyword_attr_dict()
        body = loops.parse_body(parser, loc, "async.yield", [argument for _, argument in pairs])
        operands = [*tokens, *(value for value, _ in pairs)]
        return cls(loc, operands, [TOKEN, *types], attrs, (body,), (), (len(tokens), len(pairs)))

    def print(self, printer: Printer) -> str:
        pairs = zip(self.inputs, self.body.entry.args, strict=True)
        inputs = ", ".join(f"{printer.name(value)} as {printer.name(inner)}: {value.type}" for value, inner in pairs)
        head = f" [{printer.names(self.dependencies)}]" * bool(self.dependencies) + f" ({inputs})" * bool(inputs)
        arrow = f" -> {spell_results(self.result_types[1:])}" * bool(self.outputs)
        body = printer.region(self.body, arguments=False)
        return f"{head}{arrow}{printer.attr_dict(self, keyword=True)} {body}"


class YieldOp(Op, name="async.yield"):
    """Ends a task, and makes its values available."""

    values = Operands()
    format = "(? $values : type($values) ?) attr-dict"
    effects = Effect.NONE
    is_terminator = True
    parents = ("async.execute",)


class FuncOp(func.Function, name="async.func"):
    """A function that returns at its first await, with futures of its results."""

    default_dialect = "async"

    def verify(self) -> None:
        results = self.type.results
        if not results or len(payloads(results)) != len(results) - (results[0] is TOKEN):
            raise self.error("must return a token, async values, or a token and then async values")
        super().verify()


class ReturnOp(Op, name="async.return"):
    """Ends an async.func, and makes its values available."""

    values = Operands()
    format = "attr-dict (? $values : type($values) ?)"
    effects = Effect.NONE
    is_terminator = True
    parents = ("async.func",)

    def verify(self) -> None:
        function = self.parent_op
        assert isinstance(function, FuncOp)
        loops.verify_yielded(function, self, self.operands, payloads(function.type.results))


class CallOp(Op, CallLike, name="async.call"):
    """Calls an async.func."""

    callee = Attr(FLAT_SYMBOL)
    arguments = Operands()
    arg_attrs = OptionalAttr(DICTIONARIES)
    res_attrs = OptionalAttr(DICTIONARIES)
    outputs = Results(TOKEN_OR_VALUE)
    format = "$callee ( $arguments ) attr-dict : functional-type($arguments,$outputs)"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        verify_call(self, self.arguments, symbols.require(self, self.callee, FuncOp))


class AwaitOp(Op, name="async.await"):
    """Waits for a token, or for a value and gives it."""

    operand = Operand(TOKEN_OR_VALUE)
    result = OptionalResult()

    def verify(self) -> None:
        if self.result_types != (due := payloads(self.operand_types)):
            raise self.error(f"on {self.operand.type} must give {due[0] if due else 'no result'}")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        ref, type = parser.operand(), parser.colon_type()
        return cls(loc, (parser.resolve(ref, type),), payloads([type]), parser.attr_dict())

    def print(self, printer: Printer) -> str:
        return f" {printer.typed(self.operands)}{printer.attr_dict(self)}"


class CreateGroup(Op):
    size = Operand(INDEX)
    result = Result(GROUP)
    format = "$size : type($result) attr-dict"


class CreateGroupOp(CreateGroup, name="async.create_group"):
    """A group that is available once this many tokens or values have been added, and are available."""


class AddToGroupOp(Op, name="async.add_to_group"):
    """Adds a token or a value to a group, and gives its rank there."""

    operand = Operand(TOKEN_OR_VALUE)
    group = Operand(GROUP)
    rank = Result(INDEX)
    format = "$operand , $group : type($operand) attr-dict"


class AwaitAllOp(Op, name="async.await_all"):
    """Waits for a group."""

    operand = Operand(GROUP)
    format = "$operand attr-dict"
