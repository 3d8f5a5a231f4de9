"""Command lines as LLVM's tools read them: one dash or two, and a value after `=` or as the next word."""

import re
from collections.abc import Collection, Sequence

from lowerdeck.lit.outcomes import Broken, Unsupported


class Flags:
    """A tool takes out the flags that it knows. `finish` refuses the rest, so that none is silently ignored."""

    def __init__(self, tool: str, words: Sequence[str], *, valued: Collection[str] = ()) -> None:
        self.tool = tool
        self.files: list[str] = []
        self._flags: list[tuple[str, str | None]] = []
        self._before: dict[str, tuple[str, str | None]] = {}  # the flag ahead of each file
        rest = iter(words)
        for word in rest:
            if word == "-" or not word.startswith("-"):
                self.files.append(word)
                self._before.update((word, flag) for flag in self._flags[-1:])
                continue
            name, equals, text = word.lstrip("-").partition("=")
            value = text if equals else next(rest, None) if name in valued else None
            if value is None and name in valued:
                raise Broken(f"{tool}: {word} needs a value")
            self._flags.append((name, value))

    def values(self, *names: str) -> list[str]:
        """One value for each occurrence of the flag; empty where it has none."""
        found = [value or "" for name, value in self._flags if name in names]
        self._flags = [flag for flag in self._flags if flag[0] not in names]
        return found

    def value(self, *names: str) -> str | None:
        return next(reversed(self.values(*names)), None)

    def switch(self, name: str) -> bool:
        value = self.value(name)
        if value is not None and value.lower() not in ("", "true", "1", "false", "0"):
            raise Broken(f"{self.tool}: --{name} is true or false, not '{value}'")
        return value is not None and value.lower() in ("", "true", "1")

    def input(self) -> str:
        for word, (name, value) in self._before.items():
            if value is None and (name, value) in self._flags and re.fullmatch(r"\w[\w,+-]*", word):  # no path
                raise Unsupported(f"{self.tool}'s option --{name}, with the value {word}, is not supported")
        if len(self.files) > 1:
            raise Broken(f"{self.tool} takes one file, but has '{self.files[0]}' and '{self.files[1]}'")
        return self.files[0] if self.files else "-"

    def rest(self) -> list[str]:
        words = [f"--{name}" if value is None else f"--{name}={value}" for name, value in self._flags]
        self._flags = []
        return words

    def finish(self) -> None:
        if self._flags:
            raise Unsupported(f"{self.tool}'s option --{self._flags[0][0]} is not supported")
