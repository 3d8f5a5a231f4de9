"""`#llvm.loop_annotation` and its parts: hints on a loop's back edge for LLVM's loop passes."""

from __future__ import annotations

from functools import partial

from lowerdeck.ir.attributes import FALSE, TRUE, ArrayAttr, DistinctAttr, IntegerAttr, LocationAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS

ANNOTATION = "loop_annotation"
_BOOL, _INTEGER, _LOCATION, _GROUPS = "true or false", "an integer", "a location", "access groups"


def _followups(names: str) -> dict[str, str]:
    return {f"followup{name}": ANNOTATION for name in (*names.split(), "All")}


# Each attribute's settings, in the order in which they are printed. A value is one of the above or another attribute.
SETTINGS: dict[str, dict[str, str]] = {
    "loop_vectorize": {
        **dict.fromkeys(("disable", "predicateEnable", "scalableEnable"), _BOOL),
        "width": _INTEGER,
        **_followups("Vectorized Epilogue"),
    },
    "loop_interleave": {"count": _INTEGER},
    "loop_unroll": {
        "disable": _BOOL,
        "count": _INTEGER,
        "runtimeDisable": _BOOL,
        "full": _BOOL,
        **_followups("Unrolled Remainder"),
    },
    "loop_unroll_and_jam": {
        "disable": _BOOL,
        "count": _INTEGER,
        **_followups("Outer Inner RemainderOuter RemainderInner"),
    },
    "loop_licm": {"disable": _BOOL, "versioningDisable": _BOOL},
    "loop_distribute": {"disable": _BOOL, **_followups("Coincident Sequential Fallback")},
    "loop_pipeline": {"disable": _BOOL, "initiationinterval": _INTEGER},
    "loop_peeled": {"count": _INTEGER},
    "loop_unswitch": {"partialDisable": _BOOL},
    ANNOTATION: {
        "disableNonforced": _BOOL,
        **{name: f"loop_{name}" for name in ("vectorize", "interleave", "unroll")},
        "unrollAndJam": "loop_unroll_and_jam",
        **{name: f"loop_{name}" for name in ("licm", "distribute", "pipeline", "peeled", "unswitch")},
        "mustProgress": _BOOL,
        "isVectorized": _BOOL,
        "startLoc": _LOCATION,
        "endLoc": _LOCATION,
        "parallelAccesses": _GROUPS,
    },
}


class AccessGroupAttr(Attribute):
    """Names the memory accesses that list it in their `access_groups`."""

    id: DistinctAttr

    def spell(self) -> str:
        return f"#llvm.access_group<id = {self.id}>"


class LoopOptionsAttr(Attribute):
    """The settings for one loop transformation, such as `#llvm.loop_unroll<count = 4>`."""

    kind: str
    settings: tuple[tuple[str, Attribute], ...]

    @property
    def body(self) -> str:
        return f"<{', '.join(f'{key} = {_spell_setting(value)}' for key, value in self.settings)}>"

    def spell(self) -> str:
        return f"#llvm.{self.kind}{self.body}"


class LoopAnnotationAttr(LoopOptionsAttr):
    """All the hints for one loop."""


def loop_options(kind: str, **settings: Attribute) -> LoopOptionsAttr:
    ordered = tuple((key, settings[key]) for key in SETTINGS[kind] if key in settings)
    return (LoopAnnotationAttr if kind == ANNOTATION else LoopOptionsAttr)(kind, ordered)


def _spell_setting(value: Attribute) -> str:
    if isinstance(value, ArrayAttr):
        return ", ".join(group.text for group in value.items)
    return value.body if isinstance(value, LoopOptionsAttr) else value.text


def _parse_options(kind: str, parser: AttributeParser) -> LoopOptionsAttr:
    settings: dict[str, Attribute] = {}

    def setting() -> None:
        at, key = parser.pos, parser.one_of(SETTINGS[kind])
        if key in settings:
            raise parser.error(f"'{key}' is given twice", at)
        parser.expect("=")
        wanted = SETTINGS[kind][key]
        settings[key] = value = _parse_setting(wanted, parser)
        if not _is_a(value, wanted):
            description = f"an #llvm.{wanted}" if wanted in SETTINGS else wanted
            raise parser.error(f"'{key}' takes {description}, not {value.text[:80]}", at)

    start = parser.pos
    parser.enter()
    parser.delimited("<", setting)
    parser.leave()
    if kind == "loop_interleave" and not settings:
        raise parser.error("#llvm.loop_interleave needs a 'count'", start)
    return loop_options(kind, **settings)


def _parse_setting(wanted: str, parser: AttributeParser) -> Attribute:
    if wanted in SETTINGS and parser.token == "<":
        return _parse_options(wanted, parser)
    if wanted != _GROUPS:
        return parser.attribute()
    groups = [_parse_group(parser) if parser.token == "<" else parser.attribute()]
    while parser.token == "," and parser.peek().startswith(("#", "<")):
        parser.advance()
        groups.append(_parse_group(parser) if parser.token == "<" else parser.attribute())
    return ArrayAttr(tuple(groups))


def _is_a(value: Attribute, wanted: str) -> bool:
    if isinstance(value, LoopOptionsAttr):
        return value.kind == wanted
    if isinstance(value, ArrayAttr):
        return wanted == _GROUPS and all(isinstance(group, AccessGroupAttr) for group in value.items)
    if wanted == _BOOL:
        return value in (TRUE, FALSE)
    return isinstance(value, {_INTEGER: IntegerAttr, _LOCATION: LocationAttr}.get(wanted, ()))


def _parse_group(parser: AttributeParser) -> AccessGroupAttr:
    for token in ("<", "id", "="):
        parser.expect(token)
    at, id = parser.pos, parser.attribute()
    if not isinstance(id, DistinctAttr):
        raise parser.error("an access group's id is written distinct[N]<>", at)
    parser.expect(">")
    return AccessGroupAttr(id)


ATTRIBUTE_PARSERS.update({f"llvm.{kind}": partial(_parse_options, kind) for kind in SETTINGS})
ATTRIBUTE_PARSERS["llvm.access_group"] = _parse_group
