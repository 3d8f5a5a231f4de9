"""The gpu dialect's type and attributes: tokens, memory spaces, loop mappings, targets and compiled objects."""

from __future__ import annotations

from collections.abc import Mapping

from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.attributes import ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr, quote
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.syntax.affine_parser import parse_affine_map
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.kinds import Enum
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS, TYPE_PARSERS

AXES = ("x", "y", "z")
DIMENSION = Enum("gpu.dim", AXES, bracketed=False)
ADDRESS_SPACE = Enum("gpu.address_space", ("global", "workgroup", "private"))
GLOBAL, WORKGROUP, PRIVATE = map(ADDRESS_SPACE.wrap, ADDRESS_SPACE.cases)
PROCESSORS = (*(f"{level}_{axis}" for level in ("block", "thread") for axis in AXES), "sequential")
OBJECT_FORMATS = ("offload", "assembly", "bin", "fatbin")

# What scf.forall and memref.alloc may be marked with. Nothing here acts on them.
for _level in ("block", "warpgroup", "warp", "thread", "lane"):
    Enum(f"gpu.{_level}", (*AXES, *(f"linear_dim_{number}" for number in range(10))))
Enum("gpu.memory_space", ADDRESS_SPACE.cases)


class TokenType(Type):
    def spell(self) -> str:
        return "!gpu.async.token"


TOKEN = TokenType()
TYPE_PARSERS["gpu.async.token"] = lambda parser: TOKEN


class LoopMapping(Attribute):
    """Which processor runs one dimension of an scf.parallel. `bound` maps its trip count to the launch size."""

    processor: str
    map: AffineMap
    bound: AffineMap

    def spell(self) -> str:
        map, bound = (text.removeprefix("affine_map<")[:-1] for text in (self.map.text, self.bound.text))
        return f"#gpu.loop_dim_map<processor = {self.processor}, map = {map}, bound = {bound}>"


def _parse_loop_mapping(parser: AttributeParser) -> Attribute:
    at = parser.pos
    processors: list[str] = []
    maps: dict[str, AffineMap] = {}

    def entry() -> None:
        key = parser.one_of(("processor", "map", "bound"))
        parser.expect("=")
        if key == "processor":
            processors.append(parser.one_of(PROCESSORS))
            return
        map = parse_affine_map(parser) if parser.token == "(" else parser.attribute()
        if not isinstance(map, AffineMap) or (map.dims, map.symbols, len(map.results)) != (1, 0, 1):
            raise parser.error(f"'{key}' must map one dimension to one result, as in (d0) -> (d0)", at)
        maps[key] = map

    parser.delimited("<", entry)
    if len(processors) != 1 or len(maps) != 2:
        raise parser.error("a loop mapping has one processor, one map and one bound", at)
    return LoopMapping(processors[0], maps["map"], maps["bound"])


class TargetAttr(Attribute):
    """`#nvvm.target<...>` or `#rocdl.target<...>`, with the settings that were given."""

    dialect: str
    settings: DictionaryAttr = DictionaryAttr()

    def string(self, key: str) -> str:
        value = self.settings.mapping.get(key)
        return value.value if isinstance(value, StringAttr) else ""

    @property
    def opt_level(self) -> int:
        level = self.settings.mapping.get("O")
        return level.value if isinstance(level, IntegerAttr) else 2

    def spell(self) -> str:
        body = ", ".join(f"{key} = {value.short_text}" for key, value in self.settings.entries)
        return f"#{self.dialect}.target{f'<{body}>' if body else ''}"


def _parse_settings(parser: AttributeParser, kinds: Mapping[str, type[Attribute]]) -> dict[str, Attribute]:
    """`key = value, ...`"""
    settings: dict[str, Attribute] = {}

    def entry() -> None:
        at, key = parser.pos, parser.one_of(kinds)
        parser.expect("=")
        value = parser.attribute()
        if key in settings or not isinstance(value, kinds[key]):
            raise parser.error(f"'{key}' {'is given twice' if key in settings else f'cannot be {value.text[:80]}'}", at)
        settings[key] = value

    parser.separated(entry)
    return settings


def register_target(dialect: str, **own: type[Attribute]) -> None:
    strings = dict.fromkeys(("triple", "chip", "features"), StringAttr)
    kinds = {"O": IntegerAttr, **strings, "flags": DictionaryAttr, "link": ArrayAttr, **own}

    def parse(parser: AttributeParser) -> Attribute:
        at = parser.pos
        if not parser.accept("<") or parser.accept(">"):
            return TargetAttr(dialect)
        target = TargetAttr(dialect, DictionaryAttr.of(_parse_settings(parser, kinds)))
        parser.expect(">")
        if not 0 <= target.opt_level <= 3:
            raise parser.error("the optimisation level 'O' is 0, 1, 2 or 3", at)
        return target

    ATTRIBUTE_PARSERS[f"{dialect}.target"] = parse


class KernelMetadata(Attribute):
    """A kernel of a compiled object, with the type that launches are checked against."""

    name: str
    type: Type
    extras: DictionaryAttr = DictionaryAttr()

    def spell(self) -> str:
        extras = "".join(f", {key} = {value}" for key, value in self.extras.entries)
        return f"#gpu.kernel_metadata<{quote(self.name)}, {self.type}{extras}>"


def _parse_kernel(parser: AttributeParser) -> KernelMetadata:
    parser.expect("#gpu.kernel_metadata")
    parser.expect("<")
    name = parser.string()
    parser.expect(",")
    type = parser.type()
    extras = _parse_settings(parser, {"arg_attrs": ArrayAttr, "metadata": DictionaryAttr}) if parser.accept(",") else {}
    parser.expect(">")
    return KernelMetadata(name, type, DictionaryAttr.of(extras))


class ObjectAttr(Attribute):
    """The code of one gpu.module for one target."""

    target: Attribute
    format: str
    code: str
    kernels: tuple[KernelMetadata, ...] = ()
    properties: DictionaryAttr = DictionaryAttr()

    def spell(self) -> str:
        properties = f"properties = {self.properties}, " if self.properties.entries else ""
        kernels = f"kernels = <[{', '.join(map(str, self.kernels))}]>, " if self.kernels else ""
        format = "" if self.format == "fatbin" else f"{self.format} = "
        return f"#gpu.object<{self.target}, {properties}{kernels}{format}{quote(self.code)}>"


def _parse_object(parser: AttributeParser) -> Attribute:
    parser.expect("<")
    target = parser.attribute()
    parser.expect(",")
    properties, kernels = DictionaryAttr(), []
    if parser.accept("properties"):
        parser.expect("=")
        properties = DictionaryAttr.of(parser.attr_dict())
        parser.expect(",")
    if parser.accept("kernels"):
        parser.expect("=")
        parser.accept("#gpu.kernel_table")
        parser.expect("<")
        kernels = parser.delimited("[", lambda: _parse_kernel(parser)) if parser.token == "[" else []
        parser.expect(">")
        parser.expect(",")
    if format := parser.accept_one_of(OBJECT_FORMATS):
        parser.expect("=")
    code = parser.string()
    parser.expect(">")
    return ObjectAttr(target, format or "fatbin", code, tuple(kernels), properties)


class SelectObject(Attribute):
    """Which of a binary's objects the host loads: by position, by target, or else the first."""

    choice: Attribute | None = None

    def spell(self) -> str:
        return "#gpu.select_object" + ("" if self.choice is None else f"<{self.choice}>")


def _parse_selection(parser: AttributeParser) -> Attribute:
    if not parser.accept("<"):
        return SelectObject()
    choice = parser.attribute()
    parser.expect(">")
    return SelectObject(choice)


ATTRIBUTE_PARSERS.update(
    {"gpu.loop_dim_map": _parse_loop_mapping, "gpu.object": _parse_object, "gpu.select_object": _parse_selection}
)
