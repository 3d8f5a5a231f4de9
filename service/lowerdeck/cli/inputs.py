"""Reads what the user gave: settings, source files and argument values."""

from pathlib import Path

import typer
from pydantic import ValidationError
from pydantic_core import from_json

from lowerdeck.cli.errors import INPUT_FAILED, MISUSE, fail
from lowerdeck.settings import Settings
from lowerdeck.textio import NotText, display_name, load_text

_FORMS = "a number, true, false or a list like '[1, 2]'; a complex number is '[re, im]'"


def load_settings(**flags: object) -> Settings:
    """Flags that were given win over the environment."""
    try:
        return Settings().model_copy(update={name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        variable = f"LOWERDECK_{str(fault['loc'][0]).upper()}: " if fault["loc"] else ""
        fail(MISUSE, variable + fault["msg"].removeprefix("Value error, "))


def read_source(path: str, limit: int) -> str:
    try:
        return load_text(path, limit)
    except OSError as error:
        fail(MISUSE, f"cannot read {display_name(path)}: {error.strerror}")
    except NotText as error:
        fail(INPUT_FAILED, str(error))


def parse_argument(text: str) -> object:
    """The value of one `--arg`: JSON, or `@FILE` for JSON in a file."""
    if text in ("nan", "inf", "-inf"):
        return text
    try:
        return from_json(Path(text[1:]).read_text("utf-8-sig") if text.startswith("@") else text)
    except OSError as error:
        fail(MISUSE, f"cannot read {typer.format_filename(text[1:])}: {error.strerror}")
    except (ValueError, TypeError) as error:
        fail(MISUSE, f"--arg {text[:40]!r} is not JSON ({error}); write {_FORMS}")
