"""Printing."""

from __future__ import annotations

from lowerdeck.ir.constraints import Constraint
from lowerdeck.ir.fields import Attr, OptionalAttr, OptionalOperand
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.types import ScalarType, VectorType
from lowerdeck.syntax.kinds import STRING, Enum
from lowerdeck.syntax.op import Op

_PRINTABLE = Constraint("a number or a vector", lambda type: isinstance(type, ScalarType | VectorType))
_PUNCTUATION = Enum("vector.punctuation", ("no_punctuation", "newline", "comma", "open", "close"))


class PrintOp(Op, name="vector.print"):
    """Prints a number, a vector, a string or punctuation."""

    source = OptionalOperand(_PRINTABLE)
    punctuation = Attr(_PUNCTUATION, default="newline")
    string = OptionalAttr(STRING, key="stringLiteral")
    format = "(? $source : type($source) ?) (? str $string ?) (? punctuation $punctuation ?) attr-dict"
    effects = Effect.WRITE

    def verify(self) -> None:
        if self.string is not None and (self.source is not None or self.punctuation != "newline"):
            raise self.error("prints a string alone, with no value and no punctuation")
