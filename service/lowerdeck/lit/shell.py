"""Splits a RUN line as lit's own shell does. No shell is ever started."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field

from lowerdeck.lit.outcomes import Broken, Unsupported

_TOKEN = re.compile(
    r"""\s*(?:(?P<operator>\d?>>?&?|&>>?|<<?|\|[|&]?|&&?|;)|(?P<word>(?:[^\s|&;<>'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")++))"""
)
_REDIRECTIONS = ("<", ">", ">>", "1>", "1>>", "2>", "2>>", "&>", "2>&", "1>&", ">&")


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    redirections: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Pipe:
    joint: str
    """The operator before it: `;`, `&&` or `||`."""
    commands: list[Command]


def parse_line(text: str, substitute: Callable[[str], str]) -> list[Pipe]:
    """`substitute` sees each word after splitting, so a path may hold any character."""
    pipes, redirection, position = [Pipe(";", [Command()])], "", 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise Broken(f"a quote is not closed in the RUN line, from {text[position:].strip()[:40]}")
        position, operator, command = token.end(), token["operator"], pipes[-1].commands[-1]
        if operator is None:
            word = substitute("".join(shlex.split(token["word"])))
            if redirection:
                command.redirections.append((redirection, word))
            else:
                command.words.append(word)
            redirection = ""
        elif redirection or (not command.words and operator not in _REDIRECTIONS):
            raise Broken(f"the RUN line lacks a word before '{operator}'")
        elif operator in _REDIRECTIONS:
            redirection = operator
        elif operator in ("|", "|&"):
            command.redirections += [("2>&", "1")] * (operator == "|&")
            pipes[-1].commands.append(Command())
        elif operator in (";", "&&", "||"):
            pipes.append(Pipe(operator, [Command()]))
        else:
            raise Unsupported(f"the shell operator '{operator}' is not supported")
    if redirection or not pipes[-1].commands[-1].words:
        raise Broken("the RUN line ends where a command or a file is due; end it with '\\' to continue it")
    return pipes
