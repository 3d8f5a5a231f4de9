"""Reads users' files and writes to their terminals, for the command line and the test runner."""

from typing import TextIO

import typer

STDIN = 0
BYTECODE_MAGIC = b"ML\xefR"


def display_name(path: str) -> str:
    return "<stdin>" if path == "-" else typer.format_filename(path)


class NotText(Exception):
    """A file is there, but cannot be taken as MLIR text."""


def load_text(path: str, limit: int) -> str:
    name = display_name(path)
    with open(STDIN if path == "-" else path, "rb", closefd=path != "-") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise NotText(f"{name} is larger than the limit of {limit} bytes (LOWERDECK_BODY_BYTES)")
    return decode_text(data, name)


def decode_text(data: bytes, name: str) -> str:
    if data.startswith(BYTECODE_MAGIC):
        raise NotText(f"{name} is MLIR bytecode, and only text is read; mlir-opt prints it as text")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise NotText(
            f"{name}:{line}: byte 0x{data[error.start]:02x} is not UTF-8; save the file as UTF-8 text"
        ) from None


def write(stream: TextIO, text: str) -> None:
    """As UTF-8 and unchanged, whatever the locale: `typer.echo` would strip a program's escape codes."""
    stream.buffer.write(text.encode(errors="replace"))
    stream.buffer.flush()
