"""The `lowerdeck` command."""

import gc

from lowerdeck.cli.build import build
from lowerdeck.cli.commands import app
from lowerdeck.cli.listings import dialects, passes
from lowerdeck.cli.test import test
from lowerdeck.cli.upgrade import upgrade

__all__ = ["app", "main"]

app.command()(build)
app.command()(test)
app.command()(upgrade)
app.command()(passes)
app.command()(dialects)


def main() -> None:
    try:
        app(prog_name="lowerdeck")
    finally:
        gc.freeze()  # or Python would collect the engine and the IR on its way out
