"""Recognises what people paste in place of a pipeline: a whole command, or a Markdown code block."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace

from lowerdeck.ir.diagnostics import CompileError

_COMMAND = re.compile(r"(?:\$ +|// *RUN: *)?(?:[\w.~%${}/-]*/)?(?P<tool>[\w%]+-opt)(?:-\d+)?(?:\s+(?![,({\s])|\Z)")
_CONTINUATION = re.compile(r"\\\r?\n(?:\s*// *RUN:)?")
_TAKES_A_WORD = ("p", "pass-pipeline")
_NOT_FOR_US = ("", "o", "split-input-file", "verify-diagnostics")


def reject_pasted(text: str) -> None:
    if text.startswith(("`", "~~~")):
        message = "the pipeline is wrapped in Markdown's code marks"
        raise CompileError("invalid_pipeline", message, hint="keep only what is between them")
    if command := _COMMAND.match(text):
        message = f"the pipeline is a whole {command['tool'][:40]} command"
        flags = _flags_in(text[command.end() :])
        hint = "give only its flags, without the program, its files or a pipe" + f": {flags}" * bool(flags)
        error = CompileError("invalid_pipeline", message, hint=hint)
        error.diagnostic = replace(error.diagnostic, suggested_pipeline=flags or None)
        raise error


def _flags_in(arguments: str) -> str:
    lexer = shlex.shlex(_CONTINUATION.sub(" ", arguments), posix=True, punctuation_chars="|;&")
    lexer.whitespace_split = True
    flags: list[str] = []
    try:
        for word in lexer:
            if word[:1] in ("|", ";", "&"):
                break
            is_flag = word.startswith("-") and word.lstrip("-").partition("=")[0] not in _NOT_FOR_US
            if is_flag or (flags and flags[-1].lstrip("-") in _TAKES_A_WORD):
                flags.append(word)
    except ValueError:  # an unclosed quote
        return ""
    return shlex.join(flags)
