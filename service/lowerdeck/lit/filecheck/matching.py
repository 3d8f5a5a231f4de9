"""The order in which FileCheck's directives must match."""

import bisect
import re
from collections.abc import Sequence
from itertools import groupby

from lowerdeck.lit.filecheck.directives import Directive
from lowerdeck.lit.filecheck.patterns import Variables
from lowerdeck.lit.outcomes import at_line

Span = tuple[int, int]

_LINE_BREAK = re.compile(rb"\n\r?|\r\n?")


class Mismatch(Exception):
    """A failed match. `position` is where the forbidden text is, or where the search began."""

    def __init__(self, directive: Directive, problem: str, position: int, variables: Variables) -> None:
        super().__init__(f"'{directive.written.strip()}' {problem}")
        self.directive, self.position = directive, position
        self.values = {name: variables.shown(name) for name in directive.pattern.uses}


class Matcher:
    def __init__(
        self, text: bytes, variables: Variables, forbidden: Sequence[Directive], *, scoped: bool, may_overlap: bool
    ) -> None:
        """`forbidden` are NOT directives that stand before every other. `scoped` forgets variables at each label."""
        self._text, self._variables, self._forbidden = text, variables, forbidden
        self._scoped, self._may_overlap = scoped, may_overlap

    def check(self, directives: Sequence[Directive]) -> None:
        """Matches the labels first. The directives before a label see the input only up to that label's end."""
        start, is_first = 0, True
        block: list[Directive] = []
        for directive in directives:
            block.append(directive)
            if directive.kind == "LABEL":
                end = self._find(directive, start, len(self._text))[1]
                self._check_block(block, start, end, is_first)
                start, block, is_first = end, [], False
        self._check_block(block, start, len(self._text), is_first)

    def _check_block(self, block: Sequence[Directive], position: int, end: int, is_first: bool) -> None:
        if self._scoped and not is_first:
            self._variables.forget_local()
        excluded = list(self._forbidden)
        for kind, group in groupby(block, lambda directive: directive.kind):
            if kind == "NOT":
                excluded += group
            elif kind == "DAG":
                spans = self._match_in_any_order(list(group), position, end)
                self._exclude(excluded, position, spans[0][0])
                position, excluded = spans[-1][1], []
            else:
                for directive in group:
                    first, last = self._match_in_turn(directive, position, end)
                    self._exclude(excluded, position, first)
                    position, excluded = last, list(self._forbidden)
        if not block or block[-1].kind != "LABEL":
            self._exclude(excluded, position, end)

    def _match_in_turn(self, directive: Directive, position: int, end: int) -> Span:
        first, last = self._find(directive, position, end)
        for found in range(1, directive.count):
            span = self._find(directive, last, end, f"matches only {found} of {directive.count} times")
            if span[1] == last:  # an empty match, which would repeat
                break
            last = span[1]
        if directive.kind not in ("NEXT", "SAME", "EMPTY"):
            return first, last
        first += directive.kind == "EMPTY"  # its pattern starts with the end of the line before
        lines_passed = len(_LINE_BREAK.findall(self._text, position, first))
        if directive.kind in ("NEXT", "EMPTY") and lines_passed != 1:
            where = "on the same line as" if lines_passed == 0 else f"{lines_passed} lines after"
            raise Mismatch(
                directive, f"matches {where} the previous match, not on the next line", first, self._variables
            )
        if directive.kind == "SAME" and lines_passed:
            raise Mismatch(directive, "matches on a later line than the previous match", first, self._variables)
        return first, last

    def _match_in_any_order(self, group: Sequence[Directive], position: int, end: int) -> list[Span]:
        """Matches CHECK-DAG directives. Each takes its first match that overlaps no earlier directive's."""
        if self._may_overlap:
            starts, ends = zip(*[self._find(directive, position, end) for directive in group], strict=True)
            return [(min(starts), max(ends))]
        spans: list[Span] = []
        for directive in group:
            span = self._find(directive, position, end)
            while (index := bisect.bisect_right(spans, span[0], key=lambda taken: taken[1])) < len(spans):
                if span[1] <= spans[index][0]:
                    break
                span = self._find(directive, spans[index][1], end)
            spans.insert(index, span)
        return spans

    def _exclude(self, directives: Sequence[Directive], start: int, end: int) -> None:
        for directive in directives:
            if span := self._search(directive, start, end):
                raise Mismatch(directive, "is found in the input", span[0], self._variables)

    def _find(self, directive: Directive, start: int, end: int, problem: str = "is not found in the input") -> Span:
        span = self._search(directive, start, end)
        if span is None:
            raise Mismatch(directive, problem, start + self._text.startswith(b"\n", start), self._variables)
        return span

    def _search(self, directive: Directive, start: int, end: int) -> Span | None:
        with at_line(directive.line):
            return directive.pattern.search(self._text, start, end, self._variables)
