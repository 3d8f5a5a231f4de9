"""What the nvvm and rocdl dialects share: ops that each stand for one of a GPU target's intrinsics."""

from __future__ import annotations

import re
from typing import ClassVar

from lowerdeck.ir.attributes import OpaqueAttr
from lowerdeck.ir.fields import OptionalAttr, Result
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Effect
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I32
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.kinds import Kind
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.printer import Printer


class _Range(Kind[Attribute]):
    """`<i32, 0, 1024>`: a hint, which is kept as written."""

    description = "an #llvm.constant_range"
    _PREFIX = "#llvm.constant_range"

    def accepts(self, attr: Attribute) -> bool:
        return attr.text.startswith(f"{self._PREFIX}<")

    def parse(self, parser: AttributeParser) -> Attribute:
        return OpaqueAttr(self._PREFIX + parser.bracketed_text()) if parser.token == "<" else parser.attribute()

    def print(self, printer: Printer, attr: Attribute) -> str:
        return attr.text.removeprefix(self._PREFIX)


class TargetIntrinsic(Op):
    """A call of `intrinsic`, with the op's operands and then the i32 constants in `immediates`."""

    stem: ClassVar[str]

    @property
    def intrinsic(self) -> str:
        return self.stem

    @property
    def immediates(self) -> tuple[int, ...]:
        return ()

    @property
    def first_chip(self) -> int:
        """The number of the oldest NVIDIA chip that has it: 80 for sm_80."""
        return 0


class Register(TargetIntrinsic):
    """Reads an id or a size."""

    range = OptionalAttr(_Range())
    result = Result(I32)
    format = "(? range $range ?) attr-dict : type($result)"
    effects = Effect.NONE

    def verify_strictly(self, symbols: SymbolTables) -> None:
        if self.range is not None and not re.search(r"<\s*i\d+\s*(,\s*-?\s*\w+\s*){2}>$", self.range.text):
            raise self.error(f"needs a range such as <i32, 0, 1024>, not {self.range.text[:80]}")
