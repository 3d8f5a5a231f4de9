"""The passes and ops on offer, as /v1/passes and /v1/dialects list them."""

from __future__ import annotations

import inspect
from dataclasses import Field
from itertools import groupby
from typing import Any

from lowerdeck.passes.pipeline.catalog import PASSES
from lowerdeck.passes.pipeline.options import TYPE_NAMES, option_fields
from lowerdeck.syntax.registry import OPS
from lowerdeck_api import DialectInfo, OpInfo, PassInfo, PassOptionInfo


def _summary(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def _describe_option(name: str, field: Field[Any]) -> PassOptionInfo:
    default: Any = field.default
    return PassOptionInfo(name=name, type=TYPE_NAMES[type(default)], default=default, summary=field.metadata["help"])


def describe_passes() -> list[PassInfo]:
    return [
        PassInfo(
            name=name,
            summary=_summary(definition),
            anchor=definition.anchor,
            options=[_describe_option(*item) for item in option_fields(definition).items()],
        )
        for name, definition in sorted(PASSES.items())
    ]


def describe_dialects() -> list[DialectInfo]:
    return [
        DialectInfo(name=dialect, ops=[OpInfo(name=name, summary=_summary(OPS[name])) for name in names])
        for dialect, names in groupby(sorted(OPS), lambda name: name.partition(".")[0])
    ]
