"""How a command ends when it cannot do what was asked."""

from typing import NoReturn

import typer

INPUT_FAILED = 1
MISUSE = 2


def fail(status: int, message: str) -> NoReturn:
    typer.echo(f"lowerdeck: error: {message}", err=True)
    raise typer.Exit(status)
