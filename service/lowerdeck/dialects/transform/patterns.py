"""Steps that run patterns and passes."""

from __future__ import annotations

from lowerdeck.dialects.transform.base import SIGNATURE, InPlaceOp, PatternSetOp, TransformOp
from lowerdeck.dialects.transform.types import OP_HANDLE, PARAM
from lowerdeck.ir.attributes import UNIT, ArrayAttr, DictionaryAttr, IntegerAttr, quote
from lowerdeck.ir.fields import Attr, Body, Operand, Operands, Result
from lowerdeck.ir.interning import Attribute
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import DICTIONARY, FLAG, I64_ATTR, STRING
from lowerdeck.syntax.parser import OperandRef, Parser
from lowerdeck.syntax.printer import Printer
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS


class ApplyPatternsOp(InPlaceOp, name="transform.apply_patterns"):
    """Applies the sets of patterns that its region names, until nothing changes."""

    apply_cse = Attr(FLAG, default=False)
    max_iterations = Attr(I64_ATTR, default=-1)
    max_num_rewrites = Attr(I64_ATTR, default=-1)
    patterns = Body("at most one")
    format = "to $target $patterns attr-dict : type($target)"
    has_graph_regions = True

    def verify(self) -> None:
        for op in self.children():
            if not isinstance(op, PatternSetOp):
                raise op.error("is not a set of patterns", hint="write it outside transform.apply_patterns")


class CanonicalizationPatternsOp(PatternSetOp, name="transform.apply_patterns.canonicalization"):
    """The patterns of `canonicalize`."""


class _ApplyTo(InPlaceOp):
    format = "to $target attr-dict : type($target)"


class ApplyCseOp(_ApplyTo, name="transform.apply_cse"):
    """Merges equal computations inside the target."""


class ApplyDceOp(_ApplyTo, name="transform.apply_dce"):
    """Removes the unused ops inside the target."""


class ApplyLicmOp(_ApplyTo, name="transform.apply_licm"):
    """Moves invariant ops out of a loop."""


class ParamOperandAttr(Attribute):
    """In the options of a pass, stands for one of the op's parameter operands."""

    index: int

    def spell(self) -> str:
        return f"#transform.param_operand<index = {self.index} : i64>"


def _parse_param_operand(parser: AttributeParser) -> Attribute:
    for token in ("<", "index", "="):
        parser.expect(token)
    index = parser.attribute()
    if not isinstance(index, IntegerAttr):
        raise parser.error("the index must be an integer", parser.pos - 1)
    parser.expect(">")
    return ParamOperandAttr(index.value)


ATTRIBUTE_PARSERS["transform.param_operand"] = _parse_param_operand


class _PassOptions(Element):
    """`with options = {"name" = 1, "other" = [%param, 2]}`, or nothing."""

    keys = ("options",)

    def parse(self, parser: Parser, state: OpState) -> None:
        if not parser.accept("with"):
            return
        refs: list[OperandRef] = []

        def value() -> Attribute:
            if parser.at_operand():
                refs.append(parser.operand())
                return ParamOperandAttr(len(refs) - 1)
            return parser.attribute()

        def entry() -> tuple[str, Attribute]:
            name = parser.string() if parser.token.startswith('"') else parser.keyword("an option's name")
            if not parser.accept("="):
                return name, UNIT
            return name, ArrayAttr(tuple(parser.delimited("[", value))) if parser.token == "[" else value()

        parser.expect("options")
        parser.expect("=")
        state.attrs["options"] = DictionaryAttr.of(dict(parser.delimited("{", entry)))
        state.operands["dynamic_options"] = refs

    def print(self, printer: Printer, op: ApplyRegisteredPassOp) -> str:
        def spell(value: Attribute) -> str:
            if isinstance(value, ArrayAttr):
                return f"[{', '.join(map(spell, value.items))}]"
            return printer.name(op.dynamic_options[value.index]) if isinstance(value, ParamOperandAttr) else value.text

        entries = ", ".join(f"{quote(name)} = {spell(value)}" for name, value in op.options.entries)
        return f"with options = {{{entries}}}" if entries else ""


class ApplyRegisteredPassOp(TransformOp, name="transform.apply_registered_pass"):
    """Runs a pass on the target."""

    target = Operand(OP_HANDLE)
    pass_name = Attr(STRING)
    options = Attr(DICTIONARY, default=DictionaryAttr())
    dynamic_options = Operands(PARAM)
    result = Result(OP_HANDLE)
    format = ("$pass_name", _PassOptions(), f"to $target {SIGNATURE}")
    consumes = ("target",)

    def verify(self) -> None:
        pending = list(self.options.mapping.values())
        while pending:
            value = pending.pop()
            pending += value.items if isinstance(value, ArrayAttr) else ()
            if isinstance(value, ParamOperandAttr) and not 0 <= value.index < len(self.dynamic_options):
                raise self.error(f"has no parameter operand number {value.index}")
