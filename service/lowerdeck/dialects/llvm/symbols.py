"""The llvm dialect's functions and globals."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from lowerdeck.dialects.function_like import (
    FunctionLike,
    parse_attributes,
    parse_body,
    parse_signature,
)
from lowerdeck.dialects.llvm.arithmetic import Pure
from lowerdeck.dialects.llvm.attributes import CALLING_CONVENTION, LINKAGE, UNNAMED_ADDRESS, VISIBILITY
from lowerdeck.dialects.llvm.constants import can_initialize
from lowerdeck.dialects.llvm.types import MAX_ADDRESS_SPACE, POINTER, VALUE, VOID, ArrayType, FuncType, PointerType
from lowerdeck.ir.attributes import UNIT, StringAttr, SymbolRefAttr, TypeAttr, string_bytes
from lowerdeck.ir.fields import Attr, Body, OptionalAttr, Result
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Region
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I8, I32, FunctionType
from lowerdeck.syntax.kinds import (
    ALIGNMENT,
    ANY_ATTR,
    ARRAY,
    FLAG,
    FLAT_SYMBOL,
    I32_ARRAY,
    I32_ATTR,
    STRING,
    SYMBOL_NAME,
    TYPE,
    ArrayOf,
    Cases,
    Enum,
    Instance,
    Integer,
    TypeOf,
)
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer

# The keywords ahead of a name, in order, by attribute. None marks a flag, whose keyword is its key.
Keywords = Mapping[str, Enum | Cases | None]
_UNWRITTEN = ("default", "none", "ccc")


def parse_keywords(parser: Parser, keywords: Keywords) -> dict[str, Attribute]:
    # Upstream's custom form always sets this one.
    attrs: dict[str, Attribute] = {key: UNNAMED_ADDRESS.wrap("none") for key in keywords if key == "unnamed_addr"}
    for key, kind in keywords.items():
        if kind is None:
            attrs.update({key: UNIT} if parser.accept(key.rstrip("_")) else {})
        elif word := parser.accept_one_of(kind.cases if isinstance(kind, Enum) else kind.numbers):
            attrs[key] = kind.wrap(word)
    return attrs


def print_keywords(op: Operation, keywords: Keywords, unwritten: Collection[str] = _UNWRITTEN) -> str:
    text = ""
    for key, kind in keywords.items():
        if key in op.attrs:
            word = key.rstrip("_") if kind is None else op.signature.attrs[key].kind.unwrap(op.attrs[key])
            text += "" if word in unwritten else f" {word}"
    return text


def _parse_comdat(parser: Parser) -> dict[str, Attribute]:
    if not parser.accept("comdat"):
        return {}
    parser.expect("(")
    selector = parser.symbol_ref()
    parser.expect(")")
    return {"comdat": selector}


class GlobalValue(Op):
    """A function, global or alias: it has an address and a linker symbol."""

    sym_name = Attr(SYMBOL_NAME)
    linkage = Attr(LINKAGE, default="external")
    visibility = Attr(VISIBILITY, default="default", key="visibility_")
    unnamed_addr = Attr(UNNAMED_ADDRESS, default="none")
    dso_local = Attr(FLAG, default=False)
    alignment = OptionalAttr(ALIGNMENT)
    section = OptionalAttr(STRING)
    comdat = OptionalAttr(Instance(SymbolRefAttr, "a symbol"))
    is_symbol = is_isolated = True

    def print_comdat(self) -> str:
        return "" if self.comdat is None else f" comdat({self.comdat})"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        if self.comdat is not None and symbols.require(self, self.comdat, Op).name != "llvm.comdat_selector":
            raise self.error(f"needs an llvm.comdat_selector, which {self.comdat} is not")

    @property
    def is_declaration(self) -> bool:
        return self.regions[0].is_empty

    @property
    def address_space(self) -> int:
        return 0


class FuncOp(FunctionLike, GlobalValue, name="llvm.func"):
    """Defines a function, or declares one that has no body."""

    function_type = Attr(TypeOf(FuncType, "an !llvm.func type"))
    convention = Attr(CALLING_CONVENTION, default="ccc", key="CConv")
    passthrough = OptionalAttr(ARRAY)
    no_inline = Attr(FLAG, default=False)
    always_inline = Attr(FLAG, default=False)
    inline_hint = Attr(FLAG, default=False)
    optimize_none = Attr(FLAG, default=False)
    no_unwind = Attr(FLAG, default=False)
    will_return = Attr(FLAG, default=False)
    convergent = Attr(FLAG, default=False)
    reqd_work_group_size = OptionalAttr(I32_ARRAY)

    @property
    def type(self) -> FunctionType:
        return FunctionType(self.function_type.inputs, self.function_type.results)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        shown = parse_keywords(parser, _FUNCTION_KEYWORDS)
        name = parser.symbol_name()
        written = parse_signature(parser, allow_variadic=True)
        if len(written.results) > 1 or VOID in written.results:
            raise parser.error("an llvm.func returns one value or has no arrow", loc.token, hint="return a struct")
        type = FuncType(written.results[0] if written.results else VOID, tuple(written.inputs), written.variadic)
        attrs = parse_attributes(parser, name, type, {**shown, **written.attrs, **_parse_comdat(parser)})
        return cls(loc, attrs=attrs, regions=[parse_body(parser, written.arguments)])

    def print(self, printer: Printer) -> str:
        keywords = print_keywords(self, _FUNCTION_KEYWORDS, (*_UNWRITTEN, "external"))
        signature = self.print_signature(printer, variadic=self.function_type.variadic) + self.print_comdat()
        shown = (*_FUNCTION_KEYWORDS, "comdat", "sym_name", "function_type", "arg_attrs", "res_attrs")
        return f"{keywords} {signature}{printer.attr_dict(self, shown, keyword=True)}{self.print_body(printer)}"

    def verify(self) -> None:
        for type in (*self.type.inputs, *self.type.results):
            if not VALUE.accepts(type):
                raise self.error(f"cannot take or give {type}, which LLVM does not have", hint="use func.func")
        if self.linkage in ("common", "appending"):
            raise self.error(f"cannot have {self.linkage} linkage")
        if self.linkage != "external" and self.is_declaration != (self.linkage == "extern_weak"):
            raise self.error(f"{'needs a' if self.is_declaration else 'has no'} body with {self.linkage} linkage")
        if self.always_inline and self.no_inline:
            raise self.error("cannot be both always_inline and no_inline")
        if self.optimize_none and not self.no_inline:
            raise self.error("is optimize_none, so it must be no_inline too")
        super().verify()


_FUNCTION_KEYWORDS: Keywords = {
    "linkage": LINKAGE,
    "visibility_": VISIBILITY,
    "unnamed_addr": UNNAMED_ADDRESS,
    "CConv": CALLING_CONVENTION,
}
GLOBAL_KEYWORDS: Keywords = {
    "linkage": LINKAGE,
    "visibility_": VISIBILITY,
    "unnamed_addr": UNNAMED_ADDRESS,
    "thread_local_": None,
    "constant": None,
}


class GlobalOp(GlobalValue, name="llvm.mlir.global"):
    """A global variable, set from an attribute or by a region of constant ops."""

    global_type = Attr(TYPE)
    linkage = Attr(LINKAGE)
    constant = Attr(FLAG, default=False)
    thread_local = Attr(FLAG, default=False, key="thread_local_")
    externally_initialized = Attr(FLAG, default=False)
    value = OptionalAttr(ANY_ATTR)
    addr_space = Attr(Integer(I32, "an address space", lambda space: 0 <= space <= MAX_ADDRESS_SPACE), default=0)
    initializer = Body()

    @property
    def is_declaration(self) -> bool:
        return self.value is None and self.initializer.is_empty and self.linkage in ("external", "extern_weak")

    @property
    def address_space(self) -> int:
        return self.addr_space

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        attrs = {"linkage": LINKAGE.wrap("external"), **parse_keywords(parser, GLOBAL_KEYWORDS)}
        attrs["sym_name"] = StringAttr(parser.symbol_name())
        parser.expect("(")
        if parser.token != ")":
            attrs["value"] = parser.attribute()
        parser.expect(")")
        attrs |= _parse_comdat(parser) | parser.attr_dict()
        value = attrs.get("value")
        if isinstance(value, StringAttr) and parser.token != ":":
            attrs["global_type"] = TypeAttr(ArrayType(len(string_bytes(value.value)), I8))
        else:
            attrs["global_type"] = TypeAttr(parser.colon_type())
        return cls(loc, attrs=attrs, regions=[parser.region() if parser.token == "{" else Region()])

    def print(self, printer: Printer) -> str:
        attrs = self.print_comdat() + printer.attr_dict(
            self, (*GLOBAL_KEYWORDS, "sym_name", "value", "global_type", "comdat")
        )
        text = f"{print_keywords(self, GLOBAL_KEYWORDS)} {SymbolRefAttr(self.sym_name)}({self.value or ''}){attrs}"
        if isinstance(self.value, StringAttr):
            return text
        return (
            f"{text} : {self.global_type}{'' if self.initializer.is_empty else f' {printer.region(self.initializer)}'}"
        )

    def verify(self) -> None:
        if not VALUE.accepts(self.global_type) and not self.is_declaration:
            raise self.error(f"cannot hold {self.global_type}, which has no size in LLVM")
        if self.value is not None and not self.initializer.is_empty:
            raise self.error("has both a value and a region")
        if self.value is not None and not can_initialize(self.value, self.global_type):
            raise self.error(f"cannot make a {self.global_type} from {self.value.text[:80]}")

    def verify_regions(self) -> None:
        for block in self.initializer.blocks:
            last = block.terminator
            if block.args or last.name != "llvm.return" or last.operand_types != (self.global_type,):
                raise self.error(f"needs a region of one block that returns {self.global_type}")


class AddressOfOp(Pure, name="llvm.mlir.addressof"):
    """The address of a global or a function."""

    global_name = Attr(FLAT_SYMBOL)
    result = Result(POINTER)
    format = "$global_name attr-dict : type($result)"

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        target = symbols.require(self, self.global_name, GlobalValue, "an llvm.func or an llvm.mlir.global")
        if self.result.type is not PointerType(target.address_space):
            raise self.error(f"gives {PointerType(target.address_space)}, not {self.result.type}")


class Structors(Op):
    """Subclasses declare `functions`."""

    functions = Attr(ArrayOf(FLAT_SYMBOL))
    priorities = Attr(ArrayOf(I32_ATTR))
    data = Attr(ARRAY)

    def verify(self) -> None:
        if not len(self.functions) == len(self.priorities) == len(self.data.items):
            raise self.error("needs one priority and one data item for each function")

    def verify_symbol_uses(self, symbols: SymbolTables) -> None:
        for name in self.functions:
            if symbols.require(self, name, FuncOp).is_declaration:
                raise self.error(f"names {SymbolRefAttr(name)}, which has no body")


class GlobalCtorsOp(Structors, name="llvm.mlir.global_ctors"):
    """Functions to run before the program."""

    functions = Attr(ArrayOf(FLAT_SYMBOL), key="ctors")
    format = "ctors = $functions , priorities = $priorities , data = $data attr-dict"


class GlobalDtorsOp(Structors, name="llvm.mlir.global_dtors"):
    """Functions to run after the program."""

    functions = Attr(ArrayOf(FLAT_SYMBOL), key="dtors")
    format = "dtors = $functions , priorities = $priorities , data = $data attr-dict"
