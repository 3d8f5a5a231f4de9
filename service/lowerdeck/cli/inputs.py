"""Reads what the user gave: settings, source files and argument values."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from tempfile import NamedTemporaryFile

import typer
from pydantic import ValidationError
from pydantic_core import from_json

from lowerdeck.cli.errors import INPUT_FAILED, MISUSE, fail
from lowerdeck.settings import Settings
from lowerdeck.textio import BYTECODE_MAGIC, STDIN, NotText, decode_text, display_name, load_text
from lowerdeck_api.values import LARGE_BYTES

NUMPY_SUFFIXES = (".npy", ".npz")
_QUOTED_CHARACTERS = 100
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


@contextmanager
def opened_source(path: str, settings: Settings) -> Iterator[str | Path]:
    """The text, or the path of a file that holds it if it is large. A large stream is spooled to a temporary file."""
    name = display_name(path)
    with ExitStack() as files:
        try:
            file = files.enter_context(open(STDIN if path == "-" else path, "rb", closefd=path != "-"))
            start = file.read(LARGE_BYTES)
            source: str | Path = Path(path)
            if len(start) < LARGE_BYTES:
                source = decode_text(start, name)
            elif b"\0" in start and not start.startswith(BYTECODE_MAGIC):
                raise NotText(f"{name} holds NUL bytes, so it is not MLIR text; save the file as UTF-8")
            elif path == "-" or not Path(path).is_file():
                spool = files.enter_context(NamedTemporaryFile(prefix="lowerdeck-"))
                for piece in chain([start], iter(lambda: file.read(LARGE_BYTES), b"")):
                    if spool.tell() + len(piece) > (limit := settings.blob_bytes):
                        raise NotText(f"{name} is larger than the limit of {limit} bytes (LOWERDECK_BLOB_BYTES)")
                    spool.write(piece)
                spool.flush()
                source = Path(spool.name)
        except OSError as error:
            fail(MISUSE, f"cannot read {name}: {error.strerror}")
        except NotText as error:
            fail(INPUT_FAILED, str(error))
        yield source


def quote_lines(path: str, numbers: Collection[int]) -> dict[int, str]:
    """The starts of these lines, if the file can be read again."""
    if path == "-" or not Path(path).is_file():
        return {}
    with open(path, encoding="utf-8-sig", errors="replace", newline="\n") as file:
        lines = enumerate(islice(file, max(numbers)), 1)
        starts = {number: line.strip()[:_QUOTED_CHARACTERS] for number, line in lines if number in numbers}
    return {number: "".join(each if each.isprintable() else " " for each in line) for number, line in starts.items()}


def parse_arguments(texts: list[str]) -> list[object]:
    """An .npz file stands for as many arguments as it has arrays."""
    values: list[object] = []
    for text in texts:
        if text.startswith("@") and text.lower().endswith(NUMPY_SUFFIXES):
            from lowerdeck.cli.arrays import load_arguments

            values += load_arguments(text[1:])
        else:
            values.append(parse_argument(text))
    return values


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
