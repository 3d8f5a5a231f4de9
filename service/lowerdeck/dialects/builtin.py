"""The builtin dialect."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.ir.fields import Body, Operands, OptionalAttr, Results
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Effect, Folded
from lowerdeck.syntax.kinds import STRING, SYMBOL_NAME
from lowerdeck.syntax.op import Op


class ModuleOp(Op, name="builtin.module"):
    """A container of functions, globals and other modules."""

    sym_name = OptionalAttr(SYMBOL_NAME)
    sym_visibility = OptionalAttr(STRING)
    body = Body("one")
    format = "(? $sym_name ?) attr-dict-with-keyword $body"
    default_dialect = "builtin"
    is_isolated = is_symbol_table = is_affine_scope = has_graph_regions = True

    def verify(self) -> None:
        for key in self.attrs:
            if "." not in key and key not in self.signature.attrs:
                raise self.error(f"takes only attributes with a dialect prefix, not '{key}'")
        if self.body.entry.args:
            raise self.error("takes no block arguments")


class CastOp(Op, name="builtin.unrealized_conversion_cast"):
    """A placeholder for a type conversion that a later conversion will cancel."""

    inputs = Operands()
    outputs = Results()
    format = "(? $inputs : type($inputs) ?) to type($outputs) attr-dict"
    effects = Effect.NONE

    def verify(self) -> None:
        if not self.results:
            raise self.error("needs at least one result")

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        if self.operand_types == self.result_types:
            return self.operands
        source = self.operands[0].op if self.operands else None
        if isinstance(source, CastOp) and source.results == self.operands and source.operand_types == self.result_types:
            return source.operands
        return None
