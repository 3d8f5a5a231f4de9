"""What a tree's `lit.cfg.py` would say, from flags and from the `lowerdeck.toml` files above each test."""

import os
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from lowerdeck.lit.discovery import matches
from lowerdeck.lit.runner import TOOLS, tool_named
from lowerdeck.lit.workspace import Options
from lowerdeck.textio import NotText, display_name, load_text

FILE_NAME = "lowerdeck.toml"
MAX_TIMEOUT_S = 86_400


class ConfigError(Exception):
    """A flag or a config file is not valid."""


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    alias: dict[str, str] = {}
    substitute: dict[str, str] = {}
    features: list[str] = []
    exclude: list[str] = []
    timeout: Annotated[float, Field(gt=0, le=MAX_TIMEOUT_S)] | None = None

    @field_validator("alias")
    @classmethod
    def _names_tools(cls, aliases: dict[str, str]) -> dict[str, str]:
        for name, command in aliases.items():
            if not tool_named("".join(shlex.split(command)[:1])):
                raise ValueError(f"{name} stands for '{command}', which is none of {', '.join(TOOLS)}")
        return aliases

    @field_validator("substitute")
    @classmethod
    def _with_percent_signs(cls, substitutions: dict[str, str]) -> dict[str, str]:
        if not all(name.strip("%") for name in substitutions):
            raise ValueError("a substitution needs a name")
        return {f"%{name.removeprefix('%')}": text.strip() for name, text in substitutions.items()}

    def applied_to(self, options: Options) -> Options:
        return replace(
            options,
            features=(*options.features, *self.features),
            aliases={**options.aliases, **self.alias},
            substitutions={**options.substitutions, **self.substitute},
            timeout_s=self.timeout or options.timeout_s,
        )


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    test: Config = Config()


def from_flags(
    aliases: Sequence[str], substitutions: Sequence[str], features: list[str], timeout: float | None
) -> Config:
    try:
        return Config(
            alias=_pairs("--alias", aliases, "my-opt=mlir-opt"),
            substitute=_pairs("--substitute", substitutions, "%flags=--cse"),
            features=features,
            timeout=timeout,
        )
    except ValidationError as error:
        raise ConfigError(f"--{_first_fault(error)}") from None


def configured(tests: Sequence[str], common: Options, flags: Config) -> Mapping[str, Options]:
    """Each test that no file excludes, with its options. A nearer file wins, and flags win over all."""

    @cache
    def files_above(folder: Path) -> list[tuple[Path, Config]]:
        is_top = folder == folder.parent or os.path.exists(folder / ".git")
        outer = [] if is_top else files_above(folder.parent)
        path = folder / FILE_NAME
        return [*outer, (folder, _read(str(path), common.file_bytes))] if os.path.isfile(path) else outer

    chosen = {}
    for test in tests:
        path, options = Path(os.path.abspath(test)), common
        for folder, config in files_above(path.parent):
            if any(matches(path.relative_to(folder), glob) for glob in config.exclude):
                break
            options = config.applied_to(options)
        else:
            chosen[test] = flags.applied_to(options)
    if not chosen:
        raise ConfigError(f"'exclude' in {FILE_NAME} leaves no test to run")
    return chosen


def _pairs(flag: str, values: Sequence[str], example: str) -> dict[str, str]:
    for value in values:
        if "=" not in value[1:]:
            raise ConfigError(f"{flag} takes a name, '=' and what it stands for, as in {example}, not '{value}'")
    return dict(value.split("=", 1) for value in values)


def _read(path: str, limit: int) -> Config:
    try:
        return _File.model_validate(tomllib.loads(load_text(path, limit).removeprefix("\ufeff"))).test
    except OSError as error:
        raise ConfigError(f"cannot read {display_name(path)}: {error.strerror}") from None
    except NotText as error:
        raise ConfigError(str(error)) from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{display_name(path)} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise ConfigError(f"{display_name(path)}: {_first_fault(error)}") from None


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    problem = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        problem = f"there is no such setting; the table [test] holds {', '.join(Config.model_fields)}"
    return f"{'.'.join(map(str, fault['loc']))}: {problem}"
