"""TOSA's control flow, variables and custom ops. A type that is passed on may gain or lose static sizes."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.tosa.base import BOOLEANS, TENSOR, FunctionalOp, are_compatible, element_of, shape_of
from lowerdeck.dialects.tosa.shapes import INDEX_ELEMENTS, numbers_in
from lowerdeck.ir.attributes import ElementsAttr, StringAttr, SymbolRefAttr, TypeAttr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import Note
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, OptionalAttr, Result, Results
from lowerdeck.ir.interning import Type
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I1, INDEX, FunctionType, TensorType, spell_results, spell_types
from lowerdeck.syntax.formats import ensure_terminator
from lowerdeck.syntax.kinds import STRING, SYMBOL_NAME, TYPE, Instance
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Argument, Parser
from lowerdeck.syntax.printer import Printer

_YIELD = "tosa.yield"


def _fits(a: Type, b: Type) -> bool:
    if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
        return False
    return a.element is b.element and are_compatible(a.shape, b.shape)


def _check_passed(op: Operation, what: str, passed: Sequence[Value], where: str, taken: Sequence[Value]) -> None:
    if len(passed) != len(taken) or not all(_fits(a.type, b.type) for a, b in zip(passed, taken, strict=True)):
        have, due = (spell_types(value.type for value in values) for values in (passed, taken))
        raise op.error(f"needs {what} ({have}) to match {where} ({due})")


def _check_condition(op: Operation, conditions: Sequence[Value]) -> None:
    if len(conditions) != 1 or element_of(conditions[0]) is not I1 or set(shape_of(conditions[0]) or ()) - {1, None}:
        raise op.error(f"needs a condition of one i1 element, not ({spell_types(each.type for each in conditions)})")


class YieldOp(Op, name=_YIELD):
    """Gives the results of a region of tosa.cond_if or tosa.while_loop."""

    inputs = Operands(TENSOR)
    format = "$inputs attr-dict : type($inputs)"
    parents = ("tosa.cond_if", "tosa.while_loop")
    is_terminator = True
    effects = Effect.NONE

    @property
    def has_custom_form(self) -> bool:
        """Upstream cannot parse the custom form that it prints for a yield of no values."""
        return bool(self.operands)


class IfOp(Op, name="tosa.cond_if"):
    """Runs one of two regions."""

    condition = Operand(BOOLEANS)
    inputs = Operands(TENSOR)
    outputs = Results(TENSOR)
    then_graph = Body("one", _YIELD)
    else_graph = Body("one", _YIELD)
    effects = Effect.NESTED

    def verify_regions(self) -> None:
        _check_condition(self, [self.condition])
        for name, region in zip(("then", "else"), self.regions, strict=True):
            _check_passed(self, "its inputs", self.inputs, f"the arguments of '{name}'", region.entry.args)
            _check_passed(self, f"what '{name}' yields", region.entry.terminator.operands, "its results", self.results)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        refs = [parser.operand()]
        has_inputs = parser.token == "("
        refs += parser.assignments()[1] if has_inputs else []  # each block names its arguments again
        types = [parser.colon_type()]
        if has_inputs:
            type = parser.function_type()
            types, results = [*types, *type.inputs], list(type.results)
        else:
            results = parser.optional_arrow_types()
        operands = parser.resolve_all(refs, types, loc)
        then_graph = parser.region()
        parser.expect("else", "and a second region")
        regions = (then_graph, parser.region())
        for region in regions:
            ensure_terminator(region, _YIELD, loc)
        return cls(loc, operands, results, parser.attr_dict(), regions)

    def print(self, printer: Printer) -> str:
        inputs = f" {printer.assignments(self.then_graph.entry.args, self.inputs)}" if self.inputs else ""
        types = f" ({spell_types(self.operand_types[1:])})" if self.inputs else ""
        head = f"{printer.name(self.condition)}{inputs} : {self.condition.type}{types}"
        regions = " else ".join(map(printer.region, self.regions))
        return f" {head} -> {spell_results(self.result_types)} {regions}{printer.attr_dict(self)}"


class WhileOp(Op, name="tosa.while_loop"):
    """Runs its body for as long as its first region yields true."""

    inputs = Operands(TENSOR)
    outputs = Results(TENSOR)
    cond_graph = Body("one", _YIELD)
    body_graph = Body("one", _YIELD)

    def verify_regions(self) -> None:
        condition, body = self.cond_graph.entry, self.body_graph.entry
        _check_condition(self, condition.terminator.operands)
        taken = {"its results": self.results, "the condition's arguments": condition.args, "the body's": body.args}
        for where, values in taken.items():
            _check_passed(self, "its inputs", self.inputs, where, values)
            _check_passed(self, "what the body yields", body.terminator.operands, where, values)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        names, refs = parser.assignments() if parser.token == "(" else ([], [])
        parser.expect(":", "and the loop's function type")
        type = parser.function_type()
        inputs = parser.resolve_all(refs, type.inputs, loc)
        condition = parser.region(list(map(Argument, names, type.inputs)))
        parser.expect("do")
        regions = (condition, parser.region())
        return cls(loc, inputs, type.results, parser.keyword_attr_dict(), regions)

    def print(self, printer: Printer) -> str:
        inputs = f" {printer.assignments(self.cond_graph.entry.args, self.inputs)}" if self.inputs else ""
        regions = f"{printer.region(self.cond_graph, arguments=False)} do {printer.region(self.body_graph)}"
        type = FunctionType(self.operand_types, self.result_types)
        return f"{inputs} : {type} {regions}{printer.attr_dict(self, keyword=True)}"

    @property
    def has_custom_form(self) -> bool:
        """The custom form gives the condition's arguments the types of the inputs."""
        return self.cond_graph.entry.arg_types == self.operand_types


class VariableOp(Op, name="tosa.variable"):
    """A tensor that keeps its value from one call to the next."""

    sym_name = Attr(SYMBOL_NAME)
    var_shape = Attr(INDEX_ELEMENTS)
    element = Attr(TYPE, key="type")
    initial_value = OptionalAttr(Instance(ElementsAttr, "dense elements"))
    is_symbol = True

    @property
    def type(self) -> TensorType:
        return TensorType(tuple(None if size < 0 else size for size in numbers_in(self.var_shape)), self.element)

    def verify(self) -> None:
        if not TENSOR.accepts(self.type):
            raise self.error(f"must be {TENSOR.description}, not {self.type}")
        if self.initial_value is not None and self.initial_value.type is not self.type:
            raise self.error(f"is a {self.type}, but its initial value is a {self.initial_value.type}")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        attrs = {"sym_name": StringAttr(parser.symbol_name()), **parser.attr_dict()}
        if parser.accept("="):
            attrs["initial_value"] = value = parser.attribute()
            type: Type | None = value.type if isinstance(value, ElementsAttr) else None
        else:
            type = parser.colon_type()
        if not isinstance(type, TensorType) or type.shape is None:
            raise parser.error("a variable is a ranked tensor", loc.token)
        sizes = tuple(-1 if size is None else size for size in type.shape)
        attrs["var_shape"] = DenseElementsAttr(TensorType((len(sizes),), INDEX), sizes)
        return cls(loc, attrs={**attrs, "type": TypeAttr(type.element)})

    def print(self, printer: Printer) -> str:
        value = f": {self.type}" if self.initial_value is None else f"= {self.initial_value}"
        return f" {SymbolRefAttr(self.sym_name)}{printer.attr_dict(self, self.signature.attrs)} {value}"


class VariableAccess(Op):
    variable = Attr(SYMBOL_NAME, key="name")

    def declaration(self, symbols: SymbolTables) -> VariableOp:
        return symbols.require(self, self.variable, VariableOp)

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        found, (type,) = self.declaration(symbols), (*self.operand_types, *self.result_types)
        if not _fits(type, found.type):
            message = f"has the type {type}, but {SymbolRefAttr(self.variable)} is a {found.type}"
            raise self.error(message, notes=[Note("it is defined here", found.loc)])


class VariableReadOp(VariableAccess, name="tosa.variable_read"):
    """The value of a variable."""

    output = Result(TENSOR)
    format = "$variable attr-dict : type($output)"


class VariableWriteOp(VariableAccess, name="tosa.variable_write"):
    """Gives a variable a new value."""

    input = Operand(TENSOR)
    format = "$variable attr-dict , $input : type($input)"


class CustomOp(FunctionalOp, name="tosa.custom"):
    """An op that some back end defines. It can be read and printed, but not lowered."""

    operator_name = Attr(STRING)
    domain_name = Attr(STRING)
    implementation_attrs = Attr(STRING)
    inputs = Operands(TENSOR)
    outputs = Results(TENSOR)
    effects = Effect.UNKNOWN
