"""TOSA's attributes other than enums."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS

KEY = "tosa.target_env"
VERSIONS = ("1.0", "1.1.draft")
LEVELS = ("8k", "none")
PROFILES = ("pro_int", "pro_fp", "none")
EXTENSIONS = (
    *("int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "fft", "variable", "controlflow", "doubleround"),
    *("inexactround", "dynamic", "mxfp", "int64", "shape", "none"),
)


class TargetEnv(Attribute):
    """The version, level, profiles and extensions that tosa-validate holds a module to."""

    version: str = "1.0"
    level: str = "8k"
    profiles: tuple[str, ...] = ("pro_int", "pro_fp")
    extensions: tuple[str, ...] = ()

    def spell(self) -> str:
        level = self.level if self.level.isalpha() else f'"{self.level}"'
        lists = f"profiles = [{', '.join(self.profiles)}], extensions = [{', '.join(self.extensions)}]"
        return f'#{KEY}<specification_version = "{self.version}", level = {level}, {lists}>'


def _parse(parser: AttributeParser) -> TargetEnv:
    def key(separator: str, name: str) -> None:
        for token in (separator, name, "="):
            parser.expect(token)

    def one(separator: str, name: str, choices: Sequence[str]) -> str:
        key(separator, name)
        return parser.one_of(choices)

    def several(name: str, choices: Sequence[str]) -> tuple[str, ...]:
        key(",", name)
        return tuple(parser.delimited("[", lambda: parser.one_of(choices)))

    version, level = one("<", "specification_version", VERSIONS), one(",", "level", LEVELS)
    target = TargetEnv(version, level, several("profiles", PROFILES), several("extensions", EXTENSIONS))
    parser.expect(">")
    return target


class ZeroPoints(Attribute):
    """`#tosa.conv_quant<input_zp = 1, weight_zp = 2>` and similar attributes. Only old spellings use them."""

    mnemonic: str
    entries: tuple[tuple[str, IntegerAttr], ...]

    def spell(self) -> str:
        return f"#{self.mnemonic}<{', '.join(f'{key} = {attr.value}' for key, attr in self.entries)}>"


def _parse_zero_points(mnemonic: str, keys: Sequence[str], parser: AttributeParser) -> ZeroPoints:
    def entry() -> tuple[str, IntegerAttr]:
        key = parser.one_of(keys)
        parser.expect("=")
        return key, IntegerAttr(parser.integer())

    return ZeroPoints(mnemonic, tuple(parser.delimited("<", entry)))


ATTRIBUTE_PARSERS[KEY] = _parse
for _name, _keys in (
    ("tosa.conv_quant", ("input_zp", "weight_zp")),
    ("tosa.matmul_quant", ("a_zp", "b_zp")),
    ("tosa.unary_quant", ("input_zp", "output_zp")),
    ("tosa.pad_quant", ("input_zp",)),
):
    ATTRIBUTE_PARSERS[_name] = functools.partial(_parse_zero_points, _name, _keys)
