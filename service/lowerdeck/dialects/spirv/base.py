"""What the op families of the spirv dialect share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lowerdeck.dialects.spirv.attributes import TARGET_ENV_KEY, TargetEnvAttr
from lowerdeck.dialects.spirv.types import PointerType, StructType, lanes, member_count, member_type
from lowerdeck.ir.constraints import Derived
from lowerdeck.ir.interning import Type
from lowerdeck.ir.operation import Effect, Operation
from lowerdeck.ir.types import scalar_of
from lowerdeck.syntax.op import Op, define


class Pure(Op):
    effects = Effect.NONE

    def verify_same_lanes(self, first: Type, second: Type) -> None:
        if lanes(first) != lanes(second):
            raise self.error(f"works lane by lane, so {first} and {second} must have as many lanes")


def rows(family: type[Op], summaries: Mapping[str, str]) -> None:
    """Define ops of one family, each by its name after `spirv.`."""
    for name, summary in summaries.items():
        define(family, f"spirv.{name}", summary)


def stated_environment(op: Operation) -> TargetEnvAttr | None:
    """The nearest spirv.target_env, on the op or around it."""
    for holder in (op, *op.ancestors()):
        if (written := holder.attrs.get(TARGET_ENV_KEY)) is not None:
            if not isinstance(written, TargetEnvAttr):
                raise holder.error(f"attribute '{TARGET_ENV_KEY}' must be a #spirv.target_env")
            return written
    return None


def pointee_of(source: str) -> Derived:
    return Derived(source, lambda t: t.pointee if isinstance(t, PointerType) else None, f"the pointee of '{source}'")


def lane_of(source: str) -> Derived:
    return Derived(source, scalar_of, f"the type of a lane of '{source}'")


def walk_members(type: Type, indices: Sequence[int | None], *, check_bounds: bool) -> Type | str:
    """The type at a position in a composite, or an error message. An index of None is dynamic."""
    for index in indices:
        count = member_count(type)
        if count == 0:
            return f"cannot index into {type}"
        if isinstance(type, StructType) and index is None:
            return "needs a constant to choose a member of a struct"
        is_outside = index is not None and (index < 0 or (count is not None and index >= count))
        if is_outside and (check_bounds or isinstance(type, StructType)):
            return f"has the index {index}, which is outside {type}"
        type = member_type(type, index or 0)
    return type


def verify_type(op: Operation, noun: str, actual: Type, expected: Type | str) -> None:
    if isinstance(expected, str):
        raise op.error(expected)
    if actual is not expected:
        raise op.error(f"{noun} must be {expected}, not {actual}")
