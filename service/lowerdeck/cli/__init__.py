"""The `lowerdeck` command."""

from lowerdeck.cli.commands import app


def main() -> None:
    app(prog_name="lowerdeck")
