"""Reads old attributes as today's."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from lowerdeck.dialects.spirv.attributes import (
    ENTRY_POINT_ABI_KEY,
    INTERFACE_VAR_ABI_KEY,
    EntryPointAbiAttr,
    InterfaceVarAbiAttr,
    ResourceLimitsAttr,
)
from lowerdeck.ir.attributes import FALSE, TRUE, UNIT, ArrayAttr, DenseArrayAttr, DictionaryAttr, IntegerAttr, TypeAttr
from lowerdeck.ir.dense import DenseElementsAttr
from lowerdeck.ir.diagnostics import CompileError, LimitExceeded
from lowerdeck.ir.interning import Attribute, Type
from lowerdeck.ir.layouts import Extent, StridedLayout
from lowerdeck.ir.types import I32, FloatType, IndexType, IntegerType
from lowerdeck.legacy.type_parser import LegacyTypeParser
from lowerdeck.syntax.affine_parser import parse_affine_map, parse_integer_set

T = TypeVar("T")

_MAX_LIST = 1 << 16  # a splat stands for a list of any length
_SPIRV_STORAGE_CLASSES = {2: "Uniform", 12: "StorageBuffer"}
_SPIRV_LIMITS = ("max_compute_shared_memory_size", "max_compute_workgroup_invocations", "subgroup_size")


def integers(attr: Attribute | None) -> tuple[int, ...] | None:
    """A list of integers, in any of the three ways in which one has been stored."""
    if isinstance(attr, DenseArrayAttr) and not isinstance(attr.element, FloatType):
        return attr.values
    if (
        isinstance(attr, DenseElementsAttr)
        and isinstance(attr.element, IntegerType | IndexType)
        and attr.size <= _MAX_LIST
    ):
        return attr.values * attr.size if attr.is_splat else attr.values
    if isinstance(attr, ArrayAttr) and all(isinstance(item, IntegerAttr) for item in attr.items):
        return tuple(item.value for item in attr.items if isinstance(item, IntegerAttr))
    return None


def _segments(attr: Attribute) -> Attribute:
    sizes = integers(attr)
    return attr if sizes is None else DenseArrayAttr(I32, sizes)


def _entry_point(attr: Attribute) -> Attribute:
    return EntryPointAbiAttr(integers(attr.mapping.get("local_size"))) if isinstance(attr, DictionaryAttr) else attr


def _interface_variable(attr: Attribute) -> Attribute:
    fields = attr.mapping if isinstance(attr, DictionaryAttr) else {}
    numbers = {key: value.value for key, value in fields.items() if isinstance(value, IntegerAttr)}
    if not {"descriptor_set", "binding"} <= numbers.keys():
        return attr
    storage_class = _SPIRV_STORAGE_CLASSES.get(numbers.get("storage_class", -1))
    return InterfaceVarAbiAttr(numbers["descriptor_set"], numbers["binding"], storage_class)


def _flag(attr: Attribute) -> Attribute | None:
    """Today it is a unit attribute, so a false one is dropped."""
    return UNIT if attr is TRUE else None if attr is FALSE else attr


# For each key: the old and the new spelling of its value, and the way from one to the other.
_VALUES: Mapping[str, tuple[str, str, Callable[[Attribute], Attribute | None]]] = {
    "operand_segment_sizes": ("dense<...>", "array<i32: ...>", _segments),
    ENTRY_POINT_ABI_KEY: ("{local_size = ...}", "#spirv.entry_point_abi<workgroup_size = [...]>", _entry_point),
    INTERFACE_VAR_ABI_KEY: ("{binding = ...}", "#spirv.interface_var_abi<(set, binding)>", _interface_variable),
    "llvm.noalias": ("true", "unit", _flag),
}


class LegacyAttributeParser(LegacyTypeParser):
    _target_env_depth = -1  # the depth of the parts of the #spirv.target_env that is being read

    def attempt(self, read: Callable[[], T]) -> T | None:
        """None, with nothing consumed, if the text is not of that kind."""
        saved = self.pos, self.depth
        try:
            return read()
        except LimitExceeded:
            raise
        except CompileError:
            self.pos, self.depth = saved
            return None

    def attribute(self, type: Type | None = None) -> Attribute:
        self.rename_spv()
        token = self.token
        if token == "(" and (bare := self._bare_affine()) is not None:
            return bare
        if token == "offset" and self.peek() == ":":
            return self._offset_and_strides()
        if token == "{" and self.depth == self._target_env_depth:
            return self._resource_limits()
        if token == "#spirv.entry_point_abi" and self.peek() == "<" and self.peek(2) == "local_size":
            return self._local_size()
        if token == "#spirv.target_env":
            self._target_env_depth = self.depth + 1
            environment = super().attribute(type)
            self._target_env_depth = -1
            return environment
        return super().attribute(type)

    def _bare_affine(self) -> Attribute | None:
        """`(i1) -> (i1)` is ambiguous. As a dictionary's value it is a function type."""
        start = self.pos
        is_keyed = self.tokens[start - 1] == "=" and self.tokens[start - 2][:1] not in ("#", "%")
        if (map := self.attempt(lambda: parse_affine_map(self))) is not None:
            end, self.pos = self.pos, start
            if is_keyed and (function := self.attempt(self.function_type)) is not None:
                return TypeAttr(function)
            self.pos = end
            self.note("(d0) -> (d0)", "affine_map<(d0) -> (d0)>", start)
            return map
        if (conditions := self.attempt(lambda: parse_integer_set(self))) is not None:
            self.note("(d0) : (d0 >= 0)", "affine_set<(d0) : (d0 >= 0)>", start)
        return conditions

    def _offset_and_strides(self) -> Attribute:
        def extent() -> Extent:
            return None if self.accept("?") else self.integer("an integer or '?'")

        self.note("offset: N, strides: [...]", "strided<[...], offset: N>")
        self.pos += 2
        offset = extent()
        for token in (",", "strides", ":"):
            self.expect(token)
        return StridedLayout(tuple(self.delimited("[", extent)), offset)

    def _resource_limits(self) -> Attribute:
        self.note("#spv.target_env<..., {...}>", "#spirv.target_env<..., #spirv.resource_limits<...>>")
        self._target_env_depth = -1
        written = self.attr_dict()
        limits: dict[str, Any] = {
            key: attr.value for key in _SPIRV_LIMITS if isinstance(attr := written.get(key), IntegerAttr)
        }
        if sizes := integers(written.get("max_compute_workgroup_size")):
            limits["max_compute_workgroup_size"] = sizes
        return ResourceLimitsAttr(**limits)

    def _local_size(self) -> Attribute:
        self.note("local_size = dense<...>", "workgroup_size = [...]")
        self.pos += 3
        self.expect("=")
        self.enter()
        sizes = integers(self.attribute())
        self.leave()
        self.expect(">")
        return EntryPointAbiAttr(sizes)

    def attr_dict(self) -> dict[str, Attribute]:
        at, attrs = self.pos, {}
        for key, written in super().attr_dict().items():
            if key.startswith("spv."):
                self.note("spv.*", "spirv.*", at)
                key = f"spirv.{key[4:]}"
            attr: Attribute | None = written
            if key in _VALUES:
                old, today, convert = _VALUES[key]
                if (attr := convert(written)) is not written:
                    self.note(f"{key} = {old}", f"{key} = {today}", at)
            if attr is not None:
                attrs[key] = attr
        return attrs

    def integer(self, what: str = "an integer", *, bits: int | None = 64) -> int:
        """Positions and masks were lists of attributes, each with its type."""
        start, number = self.pos, super().integer(what, bits=bits)
        is_listed = self.tokens[start - 1] in ("[", ",") and self.token == ":" and self.peek(2) in (",", "]")
        if is_listed and self.peek() in ("i32", "i64", "index"):
            self.note("[0 : i32]", "[0]", start)
            self.pos += 2
        return number

    def one_of(self, choices: Collection[str]) -> str:
        """`max` and `min` stay as they are until the op's types are known."""
        word = self.token.strip('"')
        if word in ("maxf", "minf") and f"{word[:3]}numf" in choices:
            is_atomic = "assign" in choices
            today = word[:3] + ("imumf" if is_atomic else "numf")
            self.note(f"{word} as the kind of {'an update' if is_atomic else 'a reduction'}", today)
            self.pos += 1
            return today
        if word in ("max", "min") and "maxsi" in choices:
            self.pos += 1
            return word
        return super().one_of(choices)
