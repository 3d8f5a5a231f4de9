"""Our FileCheck, called in this process."""

import asyncio

from lowerdeck.lit.filecheck import command
from lowerdeck.lit.outcomes import Text
from lowerdeck.lit.workspace import Options, Workspace


def file_check(path, text, *flags, timeout_s=None):
    workspace = Workspace(str(path), None, Options((), 2**24, timeout_s=timeout_s))
    return asyncio.run(command.file_check(workspace, [str(path), *flags], Text(text)))
