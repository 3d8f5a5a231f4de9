"""The plan that the in-place analysis makes and the rewrite applies."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from lowerdeck.ir.operation import Use, Value
from lowerdeck.ir.types import AnyMemRefType, FunctionType


class Copy(NamedTuple):
    """Why a tensor gets a new buffer. `reason` completes "because ..."; `read` is the conflicting later use."""

    reason: str
    read: Use | None = None
    keeps_contents: bool = True  # False: the new buffer only needs the shape
    space_of: AnyMemRefType | None = None  # a type whose memory space it must have, if not the old buffer's


class Returned(NamedTuple):
    """What a caller may assume of one tensor result."""

    same_as: int | None = None  # the parameter whose buffer it is
    aliases: frozenset[int] = frozenset()  # the parameters that it may overlap
    group: object = None  # results of one group may overlap each other
    read_only: str | None = None


@dataclass
class Contract:
    """What a function does with its tensors, by position."""

    type: FunctionType
    reads: set[int] = field(default_factory=set)
    writes: set[int] = field(default_factory=set)
    results: dict[int, Returned] = field(default_factory=dict)


@dataclass
class Plan:
    """For one function. Every tensor operand that it does not list is used in place."""

    types: dict[Value, AnyMemRefType] = field(default_factory=dict)
    copies: dict[Use, Copy] = field(default_factory=dict)  # made just ahead of the op
    copied_views: dict[Value, Copy] = field(default_factory=dict)  # made just after the op that takes the view
    # Yielded values that are copied into the loop's initial buffer.
    copied_back: dict[Use, Use] = field(default_factory=dict)
    casts: dict[Use, AnyMemRefType] = field(default_factory=dict)  # the type that an operand must have
    in_place_insertions: set[Use] = field(default_factory=set)  # sources that already lie in their destination slice
    returned_arguments: dict[Value, Use] = field(default_factory=dict)  # results of calls that are an argument
    foreign: set[Value] = field(default_factory=set)  # tensors that stay tensors, since an unknown op defines them
    contract: Contract | None = None
