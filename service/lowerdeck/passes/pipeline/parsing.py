"""Pipelines: read from the forms that people have in their scripts, and written in MLIR's textual one."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from lowerdeck.ir.diagnostics import CompileError, Diagnostic, LimitExceeded, did_you_mean
from lowerdeck.legacy.findings import old_spelling
from lowerdeck.passes.base import Pass
from lowerdeck.passes.pipeline.legacy.names import OldPass
from lowerdeck.passes.pipeline.legacy.spellings import ANCHORS, handed_on, old_option
from lowerdeck.passes.pipeline.options import is_true, make_pass, parse_options, spell_pass
from lowerdeck.passes.pipeline.pasted import reject_pasted
from lowerdeck.syntax.printer import PrintOptions
from lowerdeck.syntax.registry import OPS

MAX_PIPELINE_LENGTH = 1 << 16
MAX_PIPELINE_DEPTH = 32
MODULE, ANY, AUTO = "builtin.module", "any", "auto"

_ELEMENT = re.compile(
    r"""\s*(?P<name>[^\s,(){}]+)\s*(?:(?P<opens>\()|\{(?P<options>(?:"[^"]*"|'[^']*'|\{[^{}]*\}|[^{}"'])*+)\})?"""
)
_CLOSE, _COMMA = re.compile(r"\s*\)"), re.compile(r"\s*(?:,\s*|\Z|(?=\)))")
GENERIC, DEBUG_INFO, UNREGISTERED = "mlir-print-op-generic", "mlir-print-debuginfo", "allow-unregistered-dialect"
LOCAL_SCOPE = "mlir-print-local-scope"
_IDLE_FLAGS = ("mlir-disable-threading", "verify-each", "verify-roundtrip")


class Step(NamedTuple):
    """`path` is the nesting: the names of the ops from the module's children down to those that `action` runs on."""

    action: Pass
    path: tuple[str, ...] = ()


@dataclass
class Pipeline:
    steps: list[Step] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    """The flags of mlir-opt that are not passes, and have an effect."""
    warnings: list[Diagnostic] = field(default_factory=list)
    ends_in_auto: bool = False

    @property
    def print_options(self) -> PrintOptions:
        return PrintOptions(
            generic=GENERIC in self.flags, debug_info=DEBUG_INFO in self.flags, local_scope=LOCAL_SCOPE in self.flags
        )

    @property
    def text(self) -> str:
        """The flags and steps, as text that parses to them again."""
        passes = f"{MODULE}({_spell(self.steps, 0)})"
        flags = [f"--{flag}" for flag in sorted(self.flags)]
        return shlex.join([*flags, f"--pass-pipeline={passes}"]) if flags else passes


def _spell(steps: Sequence[Step], depth: int) -> str:
    parts = []
    for anchor, group in groupby(steps, lambda step: step.path[depth : depth + 1]):
        nested = list(group)
        parts += [f"{anchor[0]}({_spell(nested, depth + 1)})"] if anchor else [spell_pass(s.action) for s in nested]
    return ",".join(parts)


Item = str | tuple[str, Mapping[str, object]]


def parse_pipeline(items: Sequence[Item], max_passes: int, *, legacy: bool = False) -> Pipeline:
    """Each item is pipeline text, mlir-opt flags, or a pass's name with its options. `legacy` accepts old names."""
    if items == [AUTO]:
        return Pipeline(ends_in_auto=True)
    if sum(len(item) + 1 if isinstance(item, str) else len(repr(item)) for item in items) > MAX_PIPELINE_LENGTH:
        raise LimitExceeded(f"the pipeline passes the limit of {MAX_PIPELINE_LENGTH:,} characters")
    reader = _Reader(max_passes, legacy=legacy, is_old=False)
    reader.read(items)
    if reader.old_spellings:  # then the names that are still in use mean what they did at that time
        reader = _Reader(max_passes, legacy=legacy, is_old=True)
        reader.read(items)
    return reader.pipeline


def _invalid(message: str, hint: str | None = None) -> CompileError:
    return CompileError("invalid_pipeline", message, hint=hint)


class _Reader:
    def __init__(self, max_passes: int, *, legacy: bool, is_old: bool) -> None:
        self.pipeline = Pipeline()
        self.old_spellings: set[str] = set()
        self._max_passes = max_passes
        self._legacy = legacy
        self._is_old = is_old
        self._is_expanding = False

    def read(self, items: Sequence[Item]) -> None:
        for item in items:
            if not isinstance(item, str):
                self.add(*item, path=())
            elif (text := item.removeprefix("\ufeff").strip()).startswith("-"):
                self.flags(text)
            else:
                reject_pasted(text)
                self.textual(text)

    def _old(self, old: str, today: str) -> None:
        if not self._legacy:
            raise CompileError("legacy_syntax", old_spelling(old, today).message, hint="legacy_syntax is turned off")
        if old not in self.old_spellings and not self._is_expanding:
            self.old_spellings.add(old)
            self.pipeline.warnings.append(old_spelling(old, today))

    def _expand(self, text: str, path: tuple[str, ...]) -> None:
        outer, self._is_expanding = self._is_expanding, True
        self.textual(text, path)
        self._is_expanding = outer

    def _current_options(self, name: str, options: Mapping[str, object], path: tuple[str, ...]) -> dict[str, object]:
        """An old option may add a pass ahead of its own."""
        current = {}
        for key, value in options.items():
            if (old := old_option(name, key)) is None:
                current[key] = value
                continue
            self._old(f"the option {key}", f"{old.ahead},{name}" if old.ahead else "nothing")
            if old.key or (old.ahead and is_true(value)):
                self.add(old.ahead, {old.key: value} if old.key else {}, path)
        return current

    def add(self, name: str, options: Mapping[str, object], path: tuple[str, ...]) -> None:
        if self.pipeline.ends_in_auto:
            raise _invalid(f"'{name[:100]}' follows 'auto', which must come last", "move 'auto' to the end")
        if name == AUTO:
            if path:
                raise _invalid(f"'auto' cannot run on a nested {path[-1]}", f"move it out of {path[-1]}(...)")
            if options:
                raise CompileError("unknown_option", "'auto' takes no options", hint="give them to a pass ahead of it")
            self.pipeline.ends_in_auto = True
            return
        action = make_pass(name, self._current_options(name, options, path), self.pipeline.warnings)
        if isinstance(action, OldPass):
            first = len(self.pipeline.steps)
            self._expand(action.expansion(), path)
            self._expand(action.then_on_module, path[:-1] if path[-1:] in (("gpu.module",), ("func.func",)) else path)
            self._old(name, ",".join(spell_pass(step.action) for step in self.pipeline.steps[first:]))
            return
        if (expansion := action.expansion()) is not None:
            self._expand(expansion, path)
            return
        host = OPS.get(path[-1]) if path else OPS[MODULE]
        is_picky = action.needs_symbol_table or action.anchor is not None
        if is_picky and host is not None and not host.is_symbol_table and action.anchor != host.name:
            raise _invalid(f"{name} cannot run on a {host.name}", f"move it out of {host.name}(...)")
        self.pipeline.steps.append(Step(action, path))
        if len(self.pipeline.steps) > self._max_passes:
            raise LimitExceeded(f"the pipeline passes the limit of {self._max_passes} passes (LOWERDECK_PASSES)")
        if self._is_old and not self._is_expanding:
            self._expand(handed_on(action), path)

    def flags(self, text: str) -> None:
        try:
            words = iter(shlex.split(re.sub(r"\\\r?\n", " ", text)))
        except ValueError as error:
            raise _invalid(f"the flags cannot be split: {str(error).lower()}") from None
        for word in words:
            if not word.startswith("-"):
                raise _invalid(f"'{word[:100]}' is not a flag", "give only flags, and quote options: --cse='a=1 b=2'")
            name, equals, value = word.lstrip("-").partition("=")
            if name in ("pass-pipeline", "p"):
                self.textual(value if equals else next(words, ""))
            elif name in (GENERIC, DEBUG_INFO, LOCAL_SCOPE, UNREGISTERED):
                self.pipeline.flags |= set() if value in ("false", "0") else {name}
            elif name in _IDLE_FLAGS:
                message = f"the flag --{name} changes nothing here"
                self.pipeline.warnings.append(Diagnostic("ignored_option", message, severity="warning"))
            elif "{" in name:
                self.textual(word.lstrip("-"))
            else:
                self.add(name, parse_options(value), ())

    def textual(self, text: str, base: tuple[str, ...] = ()) -> None:
        text, position = text.strip(), 0
        open_anchors: list[tuple[str, ...]] = []  # what each open bracket adds to the path
        while position < len(text):
            if match := _ELEMENT.match(text, position):
                position = match.end()
                if match["opens"]:
                    anchor = ANCHORS.get(match["name"], match["name"])
                    if anchor != match["name"]:
                        self._old(f"{match['name']}(...)", f"{anchor}(...)")
                    is_root = match.start() == 0 and not base and anchor in (MODULE, ANY)
                    open_anchors.append(() if is_root else (_anchor(anchor),))
                    if len(open_anchors) > MAX_PIPELINE_DEPTH:
                        raise LimitExceeded(f"the pipeline nests deeper than the limit of {MAX_PIPELINE_DEPTH}")
                    continue
                self.add(match["name"], parse_options(match["options"] or ""), sum(open_anchors, base))
            elif open_anchors and (match := _CLOSE.match(text, position)):
                position = match.end()
                open_anchors.pop()
            separator = match and _COMMA.match(text, position)
            if not separator:
                hint = "write passes as a,b{option=1 other=2},func.func(c)"
                raise _invalid(f"the pipeline cannot be read from '{text[position : position + 40].strip()}' on", hint)
            position = separator.end()
        if open_anchors:
            raise _invalid("the pipeline lacks a closing ')'")


def _anchor(name: str) -> str:
    anchors = [ANY, *(key for key, definition in OPS.items() if definition.is_isolated)]
    if name not in anchors:
        raise _invalid(
            f"passes cannot be nested on '{name[:100]}'", did_you_mean(name, anchors) or "use func.func(...)"
        )
    return name
