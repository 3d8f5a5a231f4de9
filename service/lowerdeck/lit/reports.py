"""Outcomes as a log, as GitHub annotations and as JUnit XML. Each escapes the test's text."""

import os
import secrets
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from lowerdeck.ir.diagnostics import visible
from lowerdeck.lit.outcomes import Finding, Outcome, Verdict

MAX_FINDINGS = 20
MAX_REASONS = 10


def as_text(outcome: Outcome, *, verbose: bool) -> str:
    heading = _one_line(f"{outcome.verdict.name}: {outcome.path}")
    if outcome.verdict is Verdict.UNSUPPORTED:
        return f"{heading}:{outcome.findings[0].line}: {_one_line(outcome.findings[0].message)}\n"
    if outcome.verdict.is_failure:
        return "".join([f"{heading}\n", *(f"  | {line}".rstrip() + "\n" for line in _details(outcome).split("\n"))])
    return f"{heading}\n" if verbose else ""


def as_github(outcome: Outcome, *, verbose: bool, strict: bool) -> str:
    """The log, with workflow commands disabled, and then an annotation for each finding."""
    lines = [without_commands(as_text(outcome, verbose=verbose))]
    if outcome.verdict.is_failure or outcome.verdict is Verdict.UNSUPPORTED:
        level = "error" if outcome.fails(strict=strict) else "warning"
        file = _escaped(_from_repository(outcome.path)).replace(":", "%3A").replace(",", "%2C")
        for finding in outcome.findings[:MAX_FINDINGS]:
            text = _escaped(
                visible(finding.detail if outcome.verdict.is_failure and finding.detail else finding.message)
            )
            lines.append(f"::{level} file={file},line={finding.line},title=Test {outcome.verdict.value}::{text}\n")
    return "".join(lines)


def without_commands(log: str) -> str:
    """Keeps GitHub from obeying what a test has put in the log."""
    token = secrets.token_hex(16)
    return log and f"::stop-commands::{token}\n{log}::{token}::\n"


def summary(outcomes: Sequence[Outcome], seconds: float) -> str:
    counts = Counter(outcome.verdict for outcome in outcomes)
    parts = [f"{counts[each]} {each.value}" for each in Verdict if counts[each] or each is Verdict.PASS]
    return f"{', '.join(parts)} in {seconds:.1f} s\n"


def commonest_reasons(outcomes: Sequence[Outcome]) -> str:
    reasons = Counter(each.findings[0].message for each in outcomes if each.verdict is Verdict.UNSUPPORTED)
    if not reasons:
        return ""
    rows = [(count, _one_line(reason)) for reason, count in reasons.most_common(MAX_REASONS)]
    if others := reasons.total() - sum(count for count, _ in rows):
        rows.append((others, "other reasons"))
    return "".join(["Why tests are unsupported:\n", *(f"{count:6}  {reason}\n" for count, reason in rows)])


def as_junit(outcomes: Sequence[Outcome], seconds: float, *, strict: bool) -> str:
    failures = sum(outcome.fails(strict=strict) for outcome in outcomes)
    skipped = 0 if strict else sum(outcome.verdict is Verdict.UNSUPPORTED for outcome in outcomes)
    totals = {
        "name": "lowerdeck",
        "tests": str(len(outcomes)),
        "failures": str(failures),
        "errors": "0",
        "skipped": str(skipped),
        "time": f"{seconds:.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for outcome in outcomes:
        path = _one_line(outcome.path)
        folder, name = os.path.split(path)
        case = ElementTree.SubElement(
            suite, "testcase", classname=folder or ".", name=name, file=path, time=f"{outcome.seconds:.3f}"
        )
        if outcome.verdict.is_failure or outcome.verdict is Verdict.UNSUPPORTED:
            tag = "failure" if outcome.fails(strict=strict) else "skipped"
            ElementTree.SubElement(case, tag, message=_one_line(outcome.findings[0].message)).text = _details(outcome)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _details(outcome: Outcome) -> str:
    lines = [f"RUN: {outcome.command}"] if outcome.command else []
    lines += [_explain(outcome, finding) for finding in outcome.findings[:MAX_FINDINGS]]
    if len(outcome.findings) > MAX_FINDINGS:
        lines.append(f"and {len(outcome.findings) - MAX_FINDINGS} more")
    return visible("\n".join(lines))


def _explain(outcome: Outcome, finding: Finding) -> str:
    return finding.detail or f"{outcome.path}:{finding.line}: error: {finding.message}"


def _from_repository(path: str) -> str:
    return os.path.relpath(path, os.environ.get("GITHUB_WORKSPACE") or ".")


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n")
