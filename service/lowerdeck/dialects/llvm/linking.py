"""What the llvm dialect tells a linker or a debugger: aliases, comdats, flags and hints."""

from __future__ import annotations

from lowerdeck.dialects.llvm.attributes import LINKAGE
from lowerdeck.dialects.llvm.symbols import GLOBAL_KEYWORDS, GlobalValue, parse_keywords, print_keywords
from lowerdeck.dialects.llvm.types import POINTER, PointerType
from lowerdeck.ir.attributes import StringAttr, SymbolRefAttr, TypeAttr
from lowerdeck.ir.fields import Attr, Body, Operand, OptionalAttr
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import ANY_ATTR, ARRAY, FLAG, STRING, SYMBOL_NAME, TYPE, ArrayOf, Cases
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer


class AliasOp(GlobalValue, name="llvm.mlir.alias"):
    """Another name for the address that its region computes."""

    alias_type = Attr(TYPE)
    linkage = Attr(LINKAGE)
    thread_local = Attr(FLAG, default=False, key="thread_local_")
    initializer = Body("one", terminator="llvm.return")

    @property
    def address_space(self) -> int:
        return self.initializer.entry.terminator.operands[0].type_as(PointerType).space

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        attrs = {"linkage": LINKAGE.wrap("external"), **parse_keywords(parser, GLOBAL_KEYWORDS)}
        attrs |= {"sym_name": StringAttr(parser.symbol_name()), **parser.attr_dict()}
        attrs["alias_type"] = TypeAttr(parser.colon_type())
        return cls(loc, attrs=attrs, regions=[parser.region()])

    def print(self, printer: Printer) -> str:
        attrs = printer.attr_dict(self, (*GLOBAL_KEYWORDS, "sym_name", "alias_type"))
        head = f"{print_keywords(self, GLOBAL_KEYWORDS)} {SymbolRefAttr(self.sym_name)}{attrs}"
        return f"{head} : {self.alias_type} {printer.region(self.initializer)}"

    def verify_regions(self) -> None:
        block = self.initializer.entry
        if block.args or len(types := block.terminator.operand_types) != 1 or not POINTER.accepts(types[0]):
            raise self.error("needs a region that returns a pointer")


class ComdatOp(Op, name="llvm.comdat"):
    """Holds comdat selectors."""

    sym_name = Attr(SYMBOL_NAME)
    body = Body("one")
    format = "$sym_name $body attr-dict"
    is_symbol = is_symbol_table = has_graph_regions = True

    def verify_regions(self) -> None:
        for op in self.body.entry.ops:
            if not isinstance(op, ComdatSelectorOp):
                raise op.error(f"cannot be in an {self.name}, which holds only selectors")


class ComdatSelectorOp(Op, name="llvm.comdat_selector"):
    """How the linker chooses among definitions of one name."""

    sym_name = Attr(SYMBOL_NAME)
    comdat = Attr(Cases(("any", "exactmatch", "largest", "nodeduplicate", "samesize")))
    format = "$sym_name $comdat attr-dict"
    parents = ("llvm.comdat",)
    is_symbol = True


class LinkerOptionsOp(Op, name="llvm.linker_options"):
    """Options for the linker. They are read, and not translated."""

    options = Attr(ArrayOf(STRING))
    format = "$options attr-dict"
    parents = ("builtin.module",)


class ModuleFlagsOp(Op, name="llvm.module_flags"):
    """LLVM's module flags. They are read, and not translated."""

    flags = Attr(ARRAY)
    format = "$flags attr-dict"
    parents = ("builtin.module",)


class Hint(Op):
    """An op that only carries metadata, and is omitted from the LLVM IR."""


class _Expression(Element):
    keys = ("locationExpr",)

    def parse(self, parser: Parser, state: OpState) -> None:
        if parser.token != "=":
            state.attrs["locationExpr"] = parser.attribute()

    def print(self, printer: Printer, op: _DebugVariable) -> str:
        return "" if op.expression is None else op.expression.text


class _DebugVariable(Hint):
    value = Operand()
    variable = Attr(ANY_ATTR, key="varInfo")
    expression = OptionalAttr(ANY_ATTR, key="locationExpr")
    format = ("$variable", _Expression(), "= $value : type($value) attr-dict")


class DebugValueOp(_DebugVariable, name="llvm.intr.dbg.value"):
    """Tells a debugger a variable's value."""


class DebugDeclareOp(_DebugVariable, name="llvm.intr.dbg.declare"):
    """Tells a debugger a variable's address."""


class DebugLabelOp(Hint, name="llvm.intr.dbg.label"):
    """Tells a debugger where a label is."""

    label = Attr(ANY_ATTR)
    format = "$label attr-dict"


class NoAliasScopeOp(Hint, name="llvm.intr.experimental.noalias.scope.decl"):
    """Says where an alias scope starts."""

    scope = Attr(ANY_ATTR)
    format = "$scope attr-dict"
