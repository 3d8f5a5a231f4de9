"""Facts about an op that must survive lowering, for a later pass of the same pipeline to read.

A lowering drops an op's attributes but gives its location to every op that it builds, so a mark travels in the
location. Marks are never printed, so a pass must also be right where they are missing.
"""

from __future__ import annotations

import enum

from lowerdeck.ir.location import Location


class Mark(enum.Enum):
    UNINITIALIZED = enum.auto()  # a global with no initial value
    SWEPT = enum.auto()  # an op whose accesses are covered by a check.sweep with the same marked location
    PADDED = enum.auto()  # a malloc of `size + alignment` bytes, whose result is then rounded up
    BUFFERIZED = enum.auto()  # a tensor's allocation or free; a function whose memref results were all tensors
    TENSOR = enum.auto()  # an op that the user wrote on tensors
    SHADER_LAUNCH = enum.auto()  # a launch that binds host buffers, as a Vulkan runner does
    SHARED = enum.auto()  # a generated function that serves several ops, so that a profile charges its callers
    QUEUED = enum.auto()  # a gpu op that may go on the default stream with no wait: only later gpu ops see its effect
    UNFUSED = enum.auto()  # a vector.contract that stands for a product and a sum, each of which rounds
    RELAXED = enum.auto()  # float arithmetic inside an op on tensors, where `target.math` "auto" means "relaxed"


class _MarkedLocation(Location):
    __slots__ = ("marks",)

    def __init__(self, loc: Location, mark: Mark) -> None:
        super().__init__(loc.source, loc.token, loc.annotation)
        self.marks: tuple[Mark, ...] = (mark, *(loc.marks if isinstance(loc, _MarkedLocation) else ()))


def marked(loc: Location, mark: Mark) -> Location:
    return _MarkedLocation(loc, mark)


def has_mark(loc: Location, mark: Mark) -> bool:
    return isinstance(loc, _MarkedLocation) and mark in loc.marks
