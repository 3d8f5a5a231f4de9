"""The sdy dialect: Shardy's annotations, which say how tensors are spread over devices and change no value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lowerdeck.dialects.stablehlo import creation
from lowerdeck.dialects.stablehlo.base import HloOp, RegionOp
from lowerdeck.dialects.stablehlo.calls import ONE_DEVICE
from lowerdeck.dialects.stablehlo.syntax import function_type
from lowerdeck.dialects.stablehlo.types import VALUE
from lowerdeck.ir.attributes import ArrayAttr, OpaqueAttr, StringAttr
from lowerdeck.ir.constraints import same_as
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, OptionalAttr, Result, Results
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Effect, Operation
from lowerdeck.ir.types import I32
from lowerdeck.syntax.kinds import ANY_ATTR, I64_ATTR, STRING, SYMBOL_NAME, Cases, Kind
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.registry import OPAQUE_ATTRIBUTE_DIALECTS, UNSUPPORTED

if TYPE_CHECKING:
    from lowerdeck.syntax.attribute_parser import AttributeParser
    from lowerdeck.syntax.parser import Parser
    from lowerdeck.syntax.printer import Printer


class _Stripped(Kind[OpaqueAttr]):
    """An attribute that a custom form writes as `<...>`, without its name."""

    def __init__(self, mnemonic: str) -> None:
        self.prefix, self.description = f"#{mnemonic}", f"a #{mnemonic}"

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, OpaqueAttr) and attr.written.startswith(f"{self.prefix}<")

    def parse(self, parser: AttributeParser) -> Attribute:
        return OpaqueAttr(self.prefix + parser.bracketed_text()) if parser.token[:1] == "<" else parser.attribute()

    def print(self, printer: Printer, attr: Any) -> str:
        text: str = attr.written.removeprefix(self.prefix)
        return text


_SHARDING = _Stripped("sdy.sharding")


class MeshOp(Op, name="sdy.mesh"):
    """Names an arrangement of devices."""

    sym_name = Attr(SYMBOL_NAME)
    mesh = Attr(_Stripped("sdy.mesh"))
    format = "$sym_name = $mesh attr-dict"
    is_symbol = True


class ConstantOp(creation.ConstantOp, name="sdy.constant"):
    """A constant tensor that has a sharding of its own."""


class IdentityOp(HloOp):
    input = Operand(VALUE)
    result = Result(same_as("input"))


class _ShardedOp(IdentityOp):
    sharding = Attr(_SHARDING)
    format = "$input $sharding attr-dict : type($input)"


class ShardingConstraintOp(_ShardedOp, name="sdy.sharding_constraint"):
    """Asks for a sharding of a value."""


class ReshardOp(_ShardedOp, name="sdy.reshard"):
    """Changes the sharding of a value."""


class PropagationBarrierOp(IdentityOp, name="sdy.propagation_barrier"):
    """Limits the direction in which shardings spread."""

    allowed_direction = Attr(Cases(("NONE", "FORWARD", "BACKWARD", "BOTH"), I32))
    format = "$input allowed_direction = $allowed_direction attr-dict : type($input)"


class ShardingGroupOp(HloOp, name="sdy.sharding_group"):
    """Asks for the same sharding as the other values of a group."""

    input = Operand(VALUE)
    group_id = Attr(I64_ATTR)
    format = "$input group_id = $group_id attr-dict : type($input)"


class ReturnOp(Op, name="sdy.return"):
    """Gives the results of a computation."""

    values = Operands()
    format = "attr-dict $values (? : type($values) ?)"
    effects = Effect.NONE
    is_terminator = True


class ComputationOp(RegionOp):
    """Runs its region once on its operands. It is printed in the generic form."""

    inputs = Operands(VALUE)
    in_shardings = OptionalAttr(ANY_ATTR)
    out_shardings = OptionalAttr(ANY_ATTR)
    outputs = Results(VALUE)
    body = Body("one", ReturnOp.name)

    def verify_regions(self) -> None:
        block = self.body.entry
        if (len(block.args), len(block.terminator.operands)) != (len(self.inputs), len(self.outputs)):
            raise self.error("needs a region that takes a value for each operand, and returns one for each result")

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        attrs: dict[str, Attribute] = {}
        if parser.accept("<"):
            attrs["name"] = StringAttr(parser.string())
            parser.expect(">")
        refs = parser.delimited("(", parser.operand)
        while key := parser.accept_one_of(("in_shardings", "out_shardings", "manual_axes")):
            parser.expect("=")
            if key == "manual_axes":
                axes = ArrayAttr(tuple(map(StringAttr, parser.delimited("{", parser.string))))
                attrs[key] = OpaqueAttr(f"#sdy<manual_axes{{{axes.text[1:-1]}}}>")
            else:
                shardings = ", ".join(parser.delimited("[", parser.bracketed_text))
                attrs[key] = OpaqueAttr(f"#sdy.sharding_per_value<[{shardings}]>")
        body = parser.region(parser.delimited("(", parser.argument))
        attrs.update(parser.attr_dict())
        type = function_type(parser)
        return cls(loc, parser.resolve_all(refs, type.inputs, loc), type.results, attrs, (body,))


class ManualComputationOp(ComputationOp, name="sdy.manual_computation"):
    """Runs a region on each device's own part of the operands."""

    manual_axes = Attr(ANY_ATTR)


class NamedComputationOp(ComputationOp, name="sdy.named_computation"):
    """Gives a name to a group of ops."""

    computation_name = Attr(STRING, key="name")


OPAQUE_ATTRIBUTE_DIALECTS.add("sdy")
UNSUPPORTED["sdy"] = ONE_DEVICE
