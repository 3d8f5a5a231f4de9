"""A pass's options: from text or JSON to its fields, and back to text."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Hashable, Mapping
from typing import Any, cast

from lowerdeck.ir.diagnostics import CompileError, Diagnostic, did_you_mean
from lowerdeck.passes.base import Pass
from lowerdeck.passes.pipeline.catalog import PASSES
from lowerdeck.passes.pipeline.legacy.names import OldPass
from lowerdeck.passes.pipeline.unknown_names import unknown_option, unknown_pass

_OPTION = re.compile(r"""\s*([^\s=]+)(?:=("[^"]*"|'[^']*'|\{[^{}]*\}|\S*))?""")
_BOOLEANS = {"true": True, "1": True, "": True, "false": False, "0": False}
_PLAIN = re.compile(r"[\w.,+/:-]+", re.ASCII)
TYPE_NAMES = {bool: "bool", int: "int", str: "string", tuple: "list"}


def option_fields(definition: type[Pass]) -> Mapping[str, dataclasses.Field[Any]]:
    return _option_fields(cast(Hashable, definition))


@functools.cache
def _option_fields(definition: Any) -> Mapping[str, dataclasses.Field[Any]]:
    return {field.metadata["name"] or field.name.replace("_", "-"): field for field in dataclasses.fields(definition)}


def parse_options(text: str) -> dict[str, str]:
    """`a=1 b c="x y"`"""
    matches = _OPTION.findall(text)
    return {key: value[1:-1] if value[:1] + value[-1:] in ('""', "''", "{}") else value for key, value in matches}


def make_pass(name: str, options: Mapping[str, object], warnings: list[Diagnostic]) -> Pass:
    definition = PASSES.get(name)
    if definition is None:
        raise unknown_pass(name, ["auto", *(key for key, other in PASSES.items() if not issubclass(other, OldPass))])
    fields, values = option_fields(definition), {}
    for key, value in options.items():
        if key in fields:
            values[fields[key].name] = _convert(f"option '{key}' of {name}", fields[key], value)
        elif key in definition.ignored_options:
            message = f"option '{key}' of {name} changes nothing here"
            warnings.append(Diagnostic("ignored_option", message, severity="warning"))
        else:
            raise unknown_option(name, key, fields, definition.ignored_options)
    return definition(**values)


def _convert(subject: str, field: dataclasses.Field[Any], value: object) -> object:
    """JSON values are read as the text that they would be written as."""
    text = ",".join(map(_text, value)) if isinstance(value, list) else _text(value)
    choices = field.metadata["choices"]
    converted: object = None
    if isinstance(field.default, bool):
        converted, wanted = _BOOLEANS.get(text.lower()), "true or false"
    elif isinstance(field.default, int):
        converted, wanted = int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else None, "an integer"
    elif '"' in text:
        wanted = "text with no double quote"
    elif isinstance(field.default, tuple):
        converted = tuple(item.strip() for item in text.split(",") if item.strip())
    else:
        converted, wanted = text if not choices or text in choices else None, f"one of {', '.join(choices)}"
    if converted is None:
        hint = "separate options with spaces, not commas" if re.search(",.*=", text) else did_you_mean(text, choices)
        raise CompileError("invalid_option", f"{subject} must be {wanted}, not '{text[:100]}'", hint=hint)
    return converted


def is_true(value: object) -> bool:
    return _BOOLEANS.get(_text(value).lower(), False)


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def spell_pass(instance: Pass) -> str:
    """With the options that differ from their defaults."""
    options = []
    for key, field in option_fields(type(instance)).items():
        value = getattr(instance, field.name)
        if value != field.default:
            text = ",".join(value) if isinstance(value, tuple) else _text(value)
            options.append(f"{key}={text}" if _PLAIN.fullmatch(text) else f'{key}="{text}"')
    return f"{instance.name}{{{' '.join(options)}}}" if options else instance.name
