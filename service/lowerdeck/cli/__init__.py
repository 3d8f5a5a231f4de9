"""The `lowerdeck` command."""

from lowerdeck.cli.commands import app
from lowerdeck.cli.test import test
from lowerdeck.cli.upgrade import upgrade

__all__ = ["app", "main"]

app.command()(test)
app.command()(upgrade)


def main() -> None:
    app(prog_name="lowerdeck")
