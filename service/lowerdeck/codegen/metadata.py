"""LLVM's instruction metadata: branch weights, `!llvm.loop` and access groups."""

from __future__ import annotations

from collections.abc import Iterator

from lowerdeck.dialects.llvm.loop_annotations import AccessGroupAttr, LoopAnnotationAttr, LoopOptionsAttr
from lowerdeck.ir.attributes import TRUE, ArrayAttr, DenseArrayAttr, IntegerAttr, wrap_integer
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.operation import Attrs
from lowerdeck.ir.types import I32

# What a boolean setting becomes when it is true and when it is false, without the prefix "llvm.".
_Switch = tuple[str | None, str | None]


def _flag(name: str) -> _Switch:
    return f'{name}"', None


def _boolean(name: str, when_true: str = "true", when_false: str = "false", type: str = "i1") -> _Switch:
    return f'{name}", {type} {when_true}', f'{name}", {type} {when_false}'


# By attribute and setting, in the order in which mlir-translate writes them. A plain name takes the setting's value.
_NODES: dict[str, dict[str, str | _Switch]] = {
    "loop_annotation": {
        "disableNonforced": _flag("loop.disable_nonforced"),
        "mustProgress": _flag("loop.mustprogress"),
        "isVectorized": _boolean("loop.isvectorized", "1", "0", "i32"),
    },
    "loop_vectorize": {
        "disable": _boolean("loop.vectorize.enable", "false", "true"),
        "predicateEnable": _boolean("loop.vectorize.predicate.enable"),
        "scalableEnable": _boolean("loop.vectorize.scalable.enable"),
        "width": "loop.vectorize.width",
        "followupVectorized": "loop.vectorize.followup_vectorized",
        "followupEpilogue": "loop.vectorize.followup_epilogue",
        "followupAll": "loop.vectorize.followup_all",
    },
    "loop_interleave": {"count": "loop.interleave.count"},
    "loop_unroll": {
        "disable": ('loop.unroll.disable"', 'loop.unroll.enable"'),
        "count": "loop.unroll.count",
        "runtimeDisable": _boolean("loop.unroll.runtime.disable"),
        "full": _flag("loop.unroll.full"),
        "followupUnrolled": "loop.unroll.followup_unrolled",
        "followupRemainder": "loop.unroll.followup_remainder",
        "followupAll": "loop.unroll.followup_all",
    },
    "loop_unroll_and_jam": {
        "disable": ('loop.unroll_and_jam.disable"', 'loop.unroll_and_jam.enable"'),
        "count": "loop.unroll_and_jam.count",
        "followupOuter": "loop.unroll_and_jam.followup_outer",
        "followupInner": "loop.unroll_and_jam.followup_inner",
        "followupRemainderOuter": "loop.unroll_and_jam.followup_remainder_outer",
        "followupRemainderInner": "loop.unroll_and_jam.followup_remainder_inner",
        "followupAll": "loop.unroll_and_jam.followup_all",
    },
    "loop_licm": {"disable": _flag("licm.disable"), "versioningDisable": _flag("loop.licm_versioning.disable")},
    "loop_distribute": {
        "disable": _boolean("loop.distribute.enable", "false", "true"),
        "followupCoincident": "loop.distribute.followup_coincident",
        "followupSequential": "loop.distribute.followup_sequential",
        "followupFallback": "loop.distribute.followup_fallback",
        "followupAll": "loop.distribute.followup_all",
    },
    "loop_pipeline": {
        "disable": _boolean("loop.pipeline.disable"),
        "initiationinterval": "loop.pipeline.initiationinterval",
    },
    "loop_peeled": {"count": "loop.peeled.count"},
    "loop_unswitch": {"partialDisable": _flag("loop.unswitch.partial.disable")},
}


class Metadata:
    """A module's numbered nodes. Each method gives what follows an instruction."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._names: dict[Attribute, str] = {}

    def of_branch(self, attrs: Attrs) -> str:
        text = ""
        for key, attr in attrs.items():
            if key == "branch_weights" and isinstance(attr, DenseArrayAttr) and attr.values:
                text += f', !prof !{{!"branch_weights", {", ".join(f"i32 {weight}" for weight in attr.values)}}}'
            elif isinstance(attr, LoopAnnotationAttr) and key in ("loop_annotation", "llvm.loop_annotation"):
                text += f", !llvm.loop {self._node(attr)}"
        return text

    def of_access(self, attrs: Attrs) -> str:
        groups = attrs.get("access_groups")
        if not isinstance(groups, ArrayAttr):
            return ""
        names = [self._node(group) for group in groups.items if isinstance(group, AccessGroupAttr)]
        if len(names) > 1:
            return f", !llvm.access.group !{{{', '.join(names)}}}"
        return "".join(f", !llvm.access.group {name}" for name in names)

    def _node(self, attr: Attribute) -> str:
        """Equal annotations share a node, since a loop with several back edges needs the same one on each."""
        if attr not in self._names:
            number = len(self.definitions)
            self._names[attr] = name = f"!{number}"
            self.definitions.append("")
            operands = [name, *self._properties(attr)] if isinstance(attr, LoopOptionsAttr) else []
            self.definitions[number] = f"{name} = distinct !{{{', '.join(operands)}}}"
        return self._names[attr]

    def _properties(self, options: LoopOptionsAttr) -> Iterator[str]:
        settings, nodes = dict(options.settings), _NODES[options.kind]
        for key in (key for key in nodes if key in settings):
            node, value = nodes[key], settings.pop(key)
            if isinstance(node, str):
                number = wrap_integer(value.value, I32) if isinstance(value, IntegerAttr) else None
                yield f'!{{!"llvm.{node}", {self._node(value) if number is None else f"i32 {number}"}}}'
            elif text := node[value is not TRUE]:
                yield f'!{{!"llvm.{text}}}'
        for value in settings.values():  # The locations are left: debug information is not translated.
            if isinstance(value, LoopOptionsAttr):
                yield from self._properties(value)
            elif isinstance(value, ArrayAttr):
                yield f'!{{!"llvm.loop.parallel_accesses", {", ".join(map(self._node, value.items))}}}'
