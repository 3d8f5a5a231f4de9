"""SPIR-V's functions, calls, branches and structured control flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from lowerdeck.dialects.branches import Branch, BranchLike, Edge, Switch
from lowerdeck.dialects.function_like import (
    DICTIONARIES,
    SIGNATURE_KEYS,
    FunctionLike,
    ReturnLike,
    parse_attributes,
    parse_body,
    parse_signature,
    verify_call,
)
from lowerdeck.dialects.spirv.attributes import FUNCTION_CONTROL, LINKAGE, LOOP_CONTROL, SELECTION_CONTROL, Mask
from lowerdeck.dialects.spirv.composites import INDICES
from lowerdeck.dialects.spirv.types import INTEGER, VALUE
from lowerdeck.ir.attributes import SymbolRefAttr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import Note, count
from lowerdeck.ir.fields import (
    Attr,
    Body,
    Operand,
    Operands,
    OptionalAttr,
    OptionalResult,
    Results,
    Successor,
)
from lowerdeck.ir.interfaces import CallLike
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation, Value
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I1, spell_types
from lowerdeck.syntax.kinds import FLAT_SYMBOL, FUNCTION_TYPE, EnumAttr, Instance
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer


def _spell_control(attr: Attribute) -> str:
    assert isinstance(attr, EnumAttr)
    return attr.cases[0]


class FuncOp(FunctionLike, name="spirv.func"):
    """Defines a SPIR-V function, or declares one that has no body."""

    function_type = Attr(FUNCTION_TYPE)
    function_control = Attr(FUNCTION_CONTROL)
    linkage_attributes = OptionalAttr(LINKAGE)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        name = parser.symbol_name()
        written = parse_signature(parser)
        if not parser.token.startswith('"'):
            raise parser.expected('the function control, such as "None"')
        written.attrs["function_control"] = FUNCTION_CONTROL.parse_quoted(parser)
        attrs = parse_attributes(parser, name, written.type, written.attrs)
        return cls(loc, attrs=attrs, regions=[parse_body(parser, written.arguments)])

    def print(self, printer: Printer) -> str:
        attrs = printer.attr_dict(self, {*SIGNATURE_KEYS, "function_control"} - {"sym_visibility"}, keyword=True)
        control = _spell_control(self.attrs["function_control"])
        return f' {self.print_signature(printer)} "{control}"{attrs}{self.print_body(printer)}'

    def verify(self) -> None:
        if len(self.type.results) > 1:
            raise self.error("returns at most one value", hint="return a !spirv.struct")
        super().verify()


class FunctionCallOp(Op, CallLike, name="spirv.FunctionCall"):
    """Calls a SPIR-V function."""

    callee = Attr(FLAT_SYMBOL)
    arguments = Operands(VALUE)
    arg_attrs = OptionalAttr(DICTIONARIES)
    res_attrs = OptionalAttr(DICTIONARIES)
    result = OptionalResult(VALUE)
    format = "$callee ( $arguments ) attr-dict : functional-type($arguments,results)"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        verify_call(self, self.arguments, symbols.require(self, self.callee, FuncOp))


class _Return(ReturnLike):
    """Returns from the function, even from inside selections and loops."""

    arity: ClassVar[int]

    def verify(self) -> None:
        function = next((op for op in self.ancestors() if not isinstance(op, Construct)), None)
        if not isinstance(function, FunctionLike):
            raise self.error("must be in a function, or in its spirv.mlir.selection and spirv.mlir.loop ops")
        if len(self.operands) != self.arity:
            raise self.error(f"takes {count(self.arity, 'operand')}, but has {len(self.operands)}")
        if self.operand_types != function.type.results:
            given, due = spell_types(self.operand_types), spell_types(function.type.results)
            message = f"returns ({given}), but {SymbolRefAttr(function.sym_name)} returns ({due})"
            raise self.error(message, notes=[Note("the function is declared here", function.loc)])


class ReturnOp(_Return, name="spirv.Return"):
    """Returns from a function that has no result."""

    format, arity = "attr-dict", 0


class ReturnValueOp(_Return, name="spirv.ReturnValue"):
    """Returns a value from a function."""

    format, arity = "$values attr-dict : type($values)", 1


class UnreachableOp(Op, name="spirv.Unreachable"):
    """Ends a block that control never reaches."""

    format = "attr-dict"
    is_terminator = True


class BranchOp(Branch, name="spirv.Branch"):
    """Jumps to a block."""


class BranchConditionalOp(BranchLike, name="spirv.BranchConditional"):
    """Jumps to one of two blocks."""

    condition = Operand(I1)
    true_values = Operands()
    false_values = Operands()
    branch_weights = OptionalAttr(INDICES)
    true_destination = Successor()
    false_destination = Successor()

    @classmethod
    def on(cls, loc: Location, condition: Value, if_true: Edge, if_false: Edge) -> BranchConditionalOp:
        operands = (condition, *if_true.values, *if_false.values)
        segments = (1, len(if_true.values), len(if_false.values))
        return cls(loc, operands, successors=(if_true.block, if_false.block), segments=segments)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        condition = parser.resolve(parser.operand(), I1)
        weights = parser.delimited("[", lambda: parser.integer(bits=33)) if parser.token == "[" else None
        parser.expect(",")
        if_true = Edge(*parser.successor_and_operands(loc))
        parser.expect(",")
        op = cls.on(loc, condition, if_true, Edge(*parser.successor_and_operands(loc)))
        if weights is not None:
            op.set_attr("branch_weights", INDICES.wrap(weights))
        return op

    def print(self, printer: Printer) -> str:
        weights = "" if self.branch_weights is None else f" {list(self.branch_weights)}"
        return f" {printer.name(self.condition)}{weights}, {', '.join(printer.successor(*edge) for edge in self.edges)}"

    def successor_operands(self) -> Sequence[Sequence[Value]]:
        return self.true_values, self.false_values

    def verify(self) -> None:
        self._verify_weights(self.branch_weights)
        if self.branch_weights == (0, 0):
            raise self.error("needs a weight above zero")


class SwitchOp(Switch, name="spirv.Switch"):
    """Jumps to the block that an integer chooses."""

    flag = Operand(INTEGER)
    case_values = OptionalAttr(Instance(DenseElementsAttr, "dense integers"), key="literals")
    default_in_brackets = True

    def verify(self) -> None:
        super().verify()
        if len({number for number, _ in self.cases}) < len(self.case_destinations):
            raise self.error("has two cases with the same number")

    def print(self, printer: Printer) -> str:
        rows = [("default", self.edges[0]), *self.cases]
        body = ",".join(f"\n{printer.indent}  {label}: {printer.successor(*edge)}" for label, edge in rows)
        attrs = printer.attr_dict(self, self.signature.attrs)
        return f" {printer.typed([self.flag])}, [{body}\n{printer.indent}]{attrs}"


class MergeOp(Op, name="spirv.mlir.merge"):
    """Ends a selection or a loop, and gives its results."""

    values = Operands()
    format = "attr-dict (? $values : type($values) ?)"
    effects = Effect.NONE
    parents = ("spirv.mlir.selection", "spirv.mlir.loop")
    is_terminator = True

    def verify(self) -> None:
        assert self.parent_op is not None
        if self.operand_types != self.parent_op.result_types:
            given, due = spell_types(self.operand_types), spell_types(self.parent_op.result_types)
            raise self.error(f"gives ({given}), but its {self.parent_op.name} has the results ({due})")


class Construct(Op):
    """A region that control enters at its first block and leaves through a merge.

    The order of the blocks is not verified, since it has no meaning.
    """

    outputs = Results()
    body = Body()
    keeps_blocks = True
    control_key: ClassVar[str]
    control_kind: ClassVar[Mask]

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        control = cls.control_kind.wrap(frozenset())
        if parser.accept("control"):
            parser.expect("(")
            control = cls.control_kind.parse_cases(parser)
            parser.expect(")")
        results = parser.types() if parser.accept("->") else []
        return cls(loc, (), results, {cls.control_key: control}, [parser.region()])

    def print(self, printer: Printer) -> str:
        control = _spell_control(self.attrs[self.control_key])
        head = "" if control == "None" else f" control({control})"
        results = f" -> {spell_types(self.result_types)}" if self.results else ""
        return f"{head}{results} {printer.region(self.body, arguments=False)}"

    def verify(self) -> None:
        if self.body.is_empty and self.results:
            raise self.error("has results, so it cannot be empty")
        if not self.body.is_empty and self.body.entry.args:
            raise self.error("takes no block arguments")


class SelectionOp(Construct, name="spirv.mlir.selection"):
    """An `if` or a `switch`."""

    selection_control = Attr(SELECTION_CONTROL)
    control_key, control_kind = "selection_control", SELECTION_CONTROL


class LoopOp(Construct, name="spirv.mlir.loop"):
    """A loop: an entry block, the header, the body, the block that branches back, and the merge block."""

    loop_control = Attr(LOOP_CONTROL)
    control_key, control_kind = "loop_control", LOOP_CONTROL
