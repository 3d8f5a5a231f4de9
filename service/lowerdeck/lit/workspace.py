"""The state that one test's commands share: its files and its backend."""

import os
import re
import signal
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from lowerdeck.lit.backend import Backend
from lowerdeck.lit.outcomes import Broken, Text, Unsupported
from lowerdeck.textio import NotText, display_name, load_text
from lowerdeck_api import Device

NULL = "/dev/null"
MATCH_TIME_S = 20
_SUBSTITUTION = re.compile(r"%%|%(basename_t|[sSpt])(?![A-Za-z_])|%\{?[A-Za-z_][\w:-]*\}?")
# The path of a library needs no substituting: its functions are built in, or it is refused.
_LIBRARY = re.compile(r"_utils|[-_]runtime|%shlibext")


@dataclass(frozen=True)
class Options:
    features: Collection[str]
    file_bytes: int
    device: Device = "cpu"
    checks: bool = False
    ignore_wording: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)
    substitutions: Mapping[str, str] = field(default_factory=dict)
    timeout_s: float | None = None


class Workspace:
    """What a test writes stays in memory. It may read under its own folder and the current one."""

    def __init__(self, path: str, backend: Backend, options: Options) -> None:
        self.path, self.backend, self.options = path, backend, options
        self.name = display_name(path)
        self._folder = os.path.dirname(path) or "."
        self._temporary = os.path.join(self._folder, "Output", f"{os.path.basename(path)}.tmp")
        self._files: dict[str, Text] = {}
        self.source = self._files[path] = self._load(path)

    def substitute(self, word: str) -> str:
        def replacement(match: re.Match[str]) -> str:
            if match[0] == "%%":
                return "%"
            if match[1] is None and not _LIBRARY.search(word):
                advice = f"lit.cfg.py is not read, so add --substitute '{match[0]}=TEXT'"
                raise Unsupported(f"the substitution {match[0]} is not defined; {advice}")
            paths = {"s": self.path, "S": self._folder, "p": self._folder, "t": self._temporary}
            return (paths | {"basename_t": os.path.basename(self.path)}).get(match[1], match[0])

        return _SUBSTITUTION.sub(replacement, word)

    def read(self, path: str, stdin: Text) -> Text:
        if path in ("-", NULL):
            return stdin if path == "-" else Text()
        if path not in self._files:
            if path.startswith(self._temporary):  # on disk, it would be what a run of lit left
                raise Broken(f"cannot read {display_name(path)}: no command has written it")
            if "\0" in path or not any(_is_inside(path, folder) for folder in (self._folder, ".")):
                raise Unsupported(f"{path} is outside the test's folder and the current one, so it is not read")
            self._files[path] = self._load(path)
        return self._files[path]

    def write(self, path: str, text: Text, *, append: bool = False) -> None:
        if path == NULL:
            return
        if not path.startswith(self._temporary):
            raise Unsupported(f"output can go only to a name that starts with %t, or to {NULL}, not to {path}")
        whole = self._files.get(path, Text()) + text if append else text
        self._files[path] = Text(self.bounded(whole).content, display_name(path), whole.modules)

    def remove(self, path: str) -> bool:
        """Whether there was such a file."""
        if not path.startswith(self._temporary):
            raise Unsupported(f"only a name that starts with %t can be removed, not {path}")
        return self._files.pop(path, None) is not None

    @contextmanager
    def time_limit(self) -> Iterator[None]:
        """For work that does not yield to the event loop. Main thread only."""
        seconds = self.options.timeout_s or MATCH_TIME_S

        def ring(*_: object) -> None:
            raise Broken(f"matching was still going on after {seconds:g} s (--timeout)")

        previous = signal.signal(signal.SIGVTALRM, ring)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, previous)

    def bounded(self, text: Text) -> Text:
        if len(text.content) > self.options.file_bytes:
            limit = f"{self.options.file_bytes} bytes (LOWERDECK_BODY_BYTES)"
            raise Broken(f"a command's output passes the limit of {limit}")
        return text

    def _load(self, path: str) -> Text:
        try:
            content = load_text(path, self.options.file_bytes)
        except OSError as error:
            raise Broken(f"cannot read {display_name(path)}: {error.strerror}") from None
        except NotText as error:
            raise Broken(str(error)) from None
        return Text(content.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), display_name(path))


def _is_inside(path: str, folder: str) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
