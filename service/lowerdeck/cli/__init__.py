"""The `lowerdeck` command."""

from lowerdeck.cli.commands import app
from lowerdeck.cli.lit.command import test

__all__ = ["app", "main"]

app.command()(test)


def main() -> None:
    app(prog_name="lowerdeck")
