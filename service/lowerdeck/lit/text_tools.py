"""Stand-ins for the small tools: count, cat, diff, echo and rm."""

import difflib
import re
from collections.abc import Sequence

from lowerdeck.lit.flags import Flags
from lowerdeck.lit.outcomes import Broken, Exit, Finding, Text, Unsupported
from lowerdeck.lit.workspace import Workspace


async def count(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    if len(words) != 1 or not re.fullmatch(r"[0-9]{1,9}", words[0]):
        raise Broken("count takes one number of lines")
    lines = stdin.content.count("\n")
    return Exit() if lines == int(words[0]) else Exit.failed(f"expected {words[0]} lines, got {lines}")


async def cat(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    flags = Flags("cat", words)
    flags.finish()
    whole = Text()
    for path in flags.files or ["-"]:
        whole = workspace.bounded(whole + workspace.read(path, stdin))
    return Exit(stdout=whole)


async def diff(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    flags = Flags("diff", words)
    flags.switch("u")
    flags.finish()
    if len(flags.files) != 2:
        raise Broken("diff takes two files")
    old, new = (workspace.read(path, stdin) for path in flags.files)
    if old.content == new.content:
        return Exit()
    with workspace.time_limit():
        changes = difflib.unified_diff(
            old.content.split("\n"), new.content.split("\n"), old.name, new.name, lineterm=""
        )
        lines = list(changes)
    finding = Finding(f"{old.name} and {new.name} differ", detail="\n".join(lines[:40]))
    return Exit(1, Text("\n".join([*lines, ""])), findings=[finding])


async def echo(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    if words and words[0] in ("-e", "-n"):
        raise Unsupported(f"echo's option {words[0]} is not supported")
    return Exit(stdout=Text(" ".join(words) + "\n"))


async def rm(workspace: Workspace, words: Sequence[str], stdin: Text) -> Exit:
    flags = Flags("rm", words)
    is_forced = bool(flags.values("f", "rf", "fr"))
    flags.values("r")
    flags.finish()
    missing = [path for path in flags.files if not workspace.remove(path)]
    return Exit.failed(f"rm: there is no file {missing[0]}") if missing and not is_forced else Exit()
