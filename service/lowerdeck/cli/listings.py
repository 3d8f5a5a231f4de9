"""`lowerdeck passes` and `lowerdeck dialects`"""

from collections.abc import Iterable, Sequence
from typing import Annotated, TypeVar

import typer

from lowerdeck.cli.commands import Url
from lowerdeck.cli.errors import MISUSE, fail
from lowerdeck.cli.report import write_output
from lowerdeck_api import DialectInfo, LowerdeckError, PassInfo

Named = TypeVar("Named", PassInfo, DialectInfo)


def passes(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A pass.")] = None, url: Url = None
) -> None:
    """List the passes, or the options of one."""
    offered = _catalog(url)[0]
    if name is None:
        _print_table((each.name, each.summary) for each in offered)
        return
    found = _find(name, offered, "pass")
    write_output(f"{found.name}: {found.summary}\n", None)
    _print_table((f"  {each.name}=<{each.type}>", each.summary + _default(each.default)) for each in found.options)


def dialects(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A dialect.")] = None, url: Url = None
) -> None:
    """List the dialects, or the ops of one."""
    offered = _catalog(url)[1]
    if name is None:
        _print_table((each.name, f"{len(each.ops)} op{'s' * (len(each.ops) != 1)}") for each in offered)
    else:
        _print_table((op.name, op.summary) for op in _find(name, offered, "dialect").ops)


def _catalog(url: str | None) -> tuple[list[PassInfo], list[DialectInfo]]:
    if not url:
        from lowerdeck.manifest import describe_dialects, describe_passes

        return describe_passes(), describe_dialects()
    from lowerdeck_api import Client

    try:
        with Client(url) as deck:
            return deck.passes(), deck.dialects()
    except LowerdeckError as error:
        fail(MISUSE, str(error))


def _find(name: str, offered: Sequence[Named], noun: str) -> Named:
    from lowerdeck.ir.diagnostics import nearest

    by_name = {each.name: each for each in offered}
    if name not in by_name:
        meant = nearest(name, by_name, cutoff=0.8)
        fail(MISUSE, f"there is no {noun} {name!r}" + f"; did you mean '{meant}'?" * bool(meant))
    return by_name[name]


def _default(value: object) -> str:
    return f" [default: {str(value).lower() if isinstance(value, bool) else value}]" if value else ""


def _print_table(rows: Iterable[tuple[str, str]]) -> None:
    table = list(rows)
    width = max((len(name) for name, _ in table), default=0)
    write_output("".join(f"{name:<{width}}  {text}\n" for name, text in table), None)
