"""The ops that stand for code elsewhere, and those that need more than one device."""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.dialects.func import FuncOp
from lowerdeck.dialects.stablehlo.base import HloOp
from lowerdeck.dialects.stablehlo.syntax import FUNCTIONAL, Struct, kept_as_written
from lowerdeck.dialects.stablehlo.types import VALUE, scalar_tensor
from lowerdeck.ir.attributes import DictionaryAttr, StringAttr
from lowerdeck.ir.fields import Attr, Operands, OptionalAttr, Result, Results
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import IntegerType
from lowerdeck.syntax.kinds import (
    ARRAY,
    BOOLEAN,
    DICTIONARY,
    FLAT_SYMBOL,
    I32_ATTR,
    STRING,
    SYMBOL_NAME,
    ArrayOf,
    Instance,
)
from lowerdeck.syntax.registry import OPAQUE_ATTRIBUTE_DIALECTS, UNSUPPORTED


class CompositeOp(HloOp, name="stablehlo.composite"):
    """A named op whose meaning is that of a function, its decomposition."""

    inputs = Operands(VALUE)
    composite_name = Attr(STRING, key="name")
    composite_attributes = OptionalAttr(DICTIONARY)
    decomposition = Attr(FLAT_SYMBOL)
    version = Attr(I32_ATTR, default=0)
    outputs = Results(VALUE)
    format = f"$composite_name $inputs {FUNCTIONAL}"
    effects = Effect.UNKNOWN

    def verify(self) -> None:
        prefix, _, rest = self.composite_name.partition(".")
        self.require(prefix and rest, "C1", 'needs a name with a namespace, such as "my.op"')

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        type = symbols.require(self, self.decomposition, FuncOp).type
        for constraint, what, own, due in (
            ("C3", "operands", self.operand_types, type.inputs),
            ("C4", "results", self.result_types, type.results),
        ):
            self.require(own == due, constraint, f"needs the {what} of its decomposition, which is a {type}")


class _OutputOperandAlias(NamedTuple):
    output_tuple_indices: tuple[int, ...] = ()
    operand_index: int = 0
    operand_tuple_indices: tuple[int, ...] = ()


_CONFIG = Instance(Attribute, "a string or a dictionary", lambda attr: isinstance(attr, StringAttr | DictionaryAttr))


class CustomCallOp(HloOp, name="stablehlo.custom_call"):
    """An op that is known by the name of its target. Only the targets in the manual can be lowered."""

    inputs = Operands()
    call_target_name = Attr(SYMBOL_NAME)
    has_side_effect = Attr(BOOLEAN, default=False)
    backend_config = OptionalAttr(_CONFIG)
    api_version = Attr(I32_ATTR, default=1)
    called_computations = Attr(ArrayOf(FLAT_SYMBOL), default=())
    operand_layouts = OptionalAttr(ARRAY)
    result_layouts = OptionalAttr(ARRAY)
    output_operand_aliases = OptionalAttr(
        ArrayOf(Struct("stablehlo.output_operand_alias", _OutputOperandAlias, shows_empty=True))
    )
    outputs = Results()
    format = f"$call_target_name ( $inputs ) {FUNCTIONAL}"
    effects = Effect.UNKNOWN


class DeviceIdOp(HloOp):
    result = Result(scalar_tensor(IntegerType(32, "unsigned")))
    format = "attr-dict : type($result)"


class PartitionIdOp(DeviceIdOp, name="stablehlo.partition_id"):
    """The number of this partition, which on one device is 0."""


class ReplicaIdOp(DeviceIdOp, name="stablehlo.replica_id"):
    """The number of this replica, which on one device is 0."""


OPAQUE_ATTRIBUTE_DIALECTS.add("mhlo")
kept_as_written("stablehlo.channel_handle")

ONE_DEVICE = "programs run on one device: export the function without pmap, shard_map or collectives"
_REFUSED = {
    ONE_DEVICE: (
        *("all_gather", "all_reduce", "all_to_all", "collective_broadcast", "collective_permute"),
        *("reduce_scatter", "cross-replica-sum", "async_start", "async_done"),
    ),
    "pass data in as the function's arguments, and out as its results": ("infeed", "outfeed", "send", "recv"),
    "export the model with float types, or with integers and explicit scales": (
        "uniform_quantize",
        "uniform_dequantize",
    ),
}
UNSUPPORTED.update({f"stablehlo.{name}": advice for advice, names in _REFUSED.items() for name in names})
UNSUPPORTED["quant.uniform"] = UNSUPPORTED["stablehlo.uniform_quantize"]
UNSUPPORTED["mhlo"] = 'export StableHLO instead, as JAX\'s as_text("stablehlo") does'
UNSUPPORTED["vhlo"] = "this is a serialized artifact: convert it with stablehlo-translate --deserialize"
