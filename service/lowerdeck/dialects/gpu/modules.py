"""Device code as a whole: modules, their functions, and the binaries that they become."""

from __future__ import annotations

from collections.abc import Sequence

from lowerdeck.dialects.function_like import (
    DICTIONARIES,
    SIGNATURE_KEYS,
    FunctionLike,
    ReturnLike,
    parse_attributes,
    parse_signature,
)
from lowerdeck.dialects.gpu.attributes import ADDRESS_SPACE, PRIVATE, WORKGROUP, ObjectAttr, SelectObject, TargetAttr
from lowerdeck.ir.attributes import UNIT, ArrayAttr, DenseArrayAttr, DictionaryAttr, IntegerAttr
from lowerdeck.ir.fields import Attr, Body, OptionalAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.location import Location
from lowerdeck.ir.operation import Operation, Value
from lowerdeck.ir.symbols import symbol_name
from lowerdeck.ir.types import I32, MemRefType, spell_types
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.kinds import FUNCTION_TYPE, SYMBOL_NAME, ArrayOf, Instance
from lowerdeck.syntax.op import Op
from lowerdeck.syntax.parser import Argument, Parser
from lowerdeck.syntax.printer import Printer

CONTAINER_MODULE = "gpu.container_module"
KERNEL = "gpu.kernel"

_SELECTION = Instance(SelectObject, "a #gpu.select_object")
_SIZES = Instance(
    DenseArrayAttr,
    "an array<i32> of three sizes, none negative",
    lambda sizes: sizes.element is I32 and len(sizes.values) == 3 and min(sizes.values) >= 0,
)


class _Targets(ArrayOf[TargetAttr]):
    def is_next(self, parser: AttributeParser) -> bool:
        return parser.token == "["


class ModuleOp(Op, name="gpu.module"):
    """Kernels, and the functions and globals that they use, compiled together for a device."""

    sym_name = Attr(SYMBOL_NAME)
    targets = Attr(_Targets(Instance(TargetAttr, "a #nvvm.target or a #rocdl.target")), default=())
    handler = OptionalAttr(_SELECTION, key="offloadingHandler")
    body = Body("one")
    format = "$sym_name (? < $handler > ?) (? $targets ?) attr-dict-with-keyword $body"
    is_symbol = is_isolated = is_symbol_table = has_graph_regions = True

    def verify(self) -> None:
        if self.body.entry.args:
            raise self.error("takes no block arguments")


class BinaryOp(Op, name="gpu.binary"):
    """A gpu.module that has been compiled."""

    sym_name = Attr(SYMBOL_NAME)
    handler = OptionalAttr(_SELECTION, key="offloadingHandler")
    objects = Attr(ArrayOf(Instance(ObjectAttr, "a #gpu.object")))
    format = "$sym_name (? < $handler > ?) attr-dict $objects"
    is_symbol = True

    @property
    def selected(self) -> ObjectAttr:
        """The object that the host loads."""
        choice = None if self.handler is None else self.handler.choice
        for position, object in enumerate(self.objects):
            if choice in (None, object.target) or (isinstance(choice, IntegerAttr) and choice.value == position):
                return object
        raise self.error("has no object" + ("" if choice is None else f" that {self.handler} selects"))

    def verify(self) -> None:
        _ = self.selected


def parse_attributions(parser: Parser, keyword: str, attrs: dict[str, Attribute]) -> list[Argument]:
    """`workgroup(%tile: memref<...> {attrs})`, or nothing."""
    if not parser.accept(keyword):
        return []
    pairs = parser.delimited("(", lambda: (parser.argument(), DictionaryAttr.of(parser.attr_dict())))
    if any(dictionary.entries for _, dictionary in pairs):
        attrs[f"{keyword}_attrib_attrs"] = ArrayAttr(tuple(dictionary for _, dictionary in pairs))
    return [argument for argument, _ in pairs]


class WithAttributions(Op):
    """Its entry block takes `parameter_count` values, then the workgroup buffers, then the private ones."""

    workgroup_attrib_attrs = OptionalAttr(DICTIONARIES)
    private_attrib_attrs = OptionalAttr(DICTIONARIES)
    ATTRIBUTION_KEYS = ("workgroup_attributions", "workgroup_attrib_attrs", "private_attrib_attrs")

    @property
    def parameter_count(self) -> int:
        return 0

    @property
    def workgroup_count(self) -> int:
        count = self.attrs.get("workgroup_attributions")
        return count.value if isinstance(count, IntegerAttr) else 0

    @property
    def workgroup(self) -> Sequence[Value]:
        return self.regions[0].entry.args[self.parameter_count :][: self.workgroup_count]

    @property
    def private(self) -> Sequence[Value]:
        return self.regions[0].entry.args[self.parameter_count + self.workgroup_count :]

    def print_attributions(self, printer: Printer) -> str:
        text = ""
        for keyword, buffers, dictionaries in (
            ("workgroup", self.workgroup, self.workgroup_attrib_attrs),
            ("private", self.private, self.private_attrib_attrs),
        ):
            extras = [f" {attrs}" if attrs.entries else "" for attrs in dictionaries or ()] or [""] * len(buffers)
            items = [f"{printer.name(b)} : {b.type}{extra}" for b, extra in zip(buffers, extras, strict=True)]
            text += f" {keyword}({', '.join(items)})" if items else ""
        return text

    def verify_attributions(self) -> None:
        if not 0 <= self.workgroup_count <= len(self.regions[0].entry.args) - self.parameter_count:
            raise self.error("has too few entry block arguments for its workgroup attributions")
        for space, buffers, dictionaries in (
            (WORKGROUP, self.workgroup, self.workgroup_attrib_attrs),
            (PRIVATE, self.private, self.private_attrib_attrs),
        ):
            noun = f"{space.cases[0]} attribution"
            if dictionaries is not None and len(dictionaries) != len(buffers):
                raise self.error(f"needs one dictionary of attributes for each {noun}")
            for type in (buffer.type for buffer in buffers):
                if not isinstance(type, MemRefType):
                    raise self.error(f"needs a memref as a {noun}, not {type}")
                if type.space is not None and ADDRESS_SPACE.accepts(type.space) and type.space is not space:
                    raise self.error(f"has a {noun} in {type.space}", hint=f"put it in {space}")


class FuncOp(FunctionLike, WithAttributions, name="gpu.func"):
    """A kernel, or a function that runs on the device."""

    function_type = Attr(FUNCTION_TYPE)
    known_block_size = OptionalAttr(_SIZES)
    known_grid_size = OptionalAttr(_SIZES)
    parents = ("gpu.module",)

    @property
    def is_kernel(self) -> bool:
        return KERNEL in self.attrs

    @property
    def parameter_count(self) -> int:
        return len(self.type.inputs)

    @classmethod
    def parse(cls, parser: Parser, loc: Location) -> Operation:
        name = parser.symbol_name()
        written = parse_signature(parser)
        if written.inputs and not written.arguments:
            raise parser.error("the arguments of a gpu.func need names", loc.token)
        workgroup = parse_attributions(parser, "workgroup", written.attrs)
        private = parse_attributions(parser, "private", written.attrs)
        written.attrs["workgroup_attributions"] = IntegerAttr(len(workgroup))
        if parser.accept("kernel"):
            written.attrs[KERNEL] = UNIT
        attrs = parse_attributes(parser, name, written.type, written.attrs)
        return cls(loc, attrs=attrs, regions=[parser.region([*written.arguments, *workgroup, *private])])

    def print(self, printer: Printer) -> str:
        head = f"{self.print_signature(printer)}{self.print_attributions(printer)}{' kernel' * self.is_kernel}"
        shown = {*SIGNATURE_KEYS, *self.ATTRIBUTION_KEYS, KERNEL} - {"sym_visibility"}
        return f" {head}{printer.attr_dict(self, shown, keyword=True)}{self.print_body(printer)}"

    def verify(self) -> None:
        if symbol_name(self) is None:
            raise self.error("needs the attribute 'sym_name': a string")
        if self.is_declaration:
            raise self.error("needs a body", hint="declare an external function with func.func private")
        if self.is_kernel and self.type.results:
            raise self.error("is a kernel, so it cannot return values", hint="write the result to a memref")
        super().verify()

    def verify_entry_block(self) -> None:
        taken = self.body.entry.arg_types
        if taken[: self.parameter_count] != self.type.inputs:
            raise self.error(f"takes ({spell_types(self.type.inputs)}), but its entry block ({spell_types(taken)})")
        self.verify_attributions()


# Upstream reads these from the attribute dictionary only, so the generic form must not print them as properties.
del FuncOp.signature.attrs["sym_name"], FuncOp.signature.attrs["sym_visibility"]


class ReturnOp(ReturnLike, name="gpu.return"):
    """Returns from a gpu.func."""

    parents = ("gpu.func",)
