"""Request bodies. The server validates their fields, so one that is newer than this SDK can be sent."""

import binascii
import math
import sys
import traceback
import warnings
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal, Required, TypeAlias, TypedDict

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from lowerdeck_api.errors import AliasingWarning, UsageError
from lowerdeck_api.models import CompileRequest, Device, Emit, ExecuteOptions, Limits, PassSpec, Target
from lowerdeck_api.results import HAS_NUMPY
from lowerdeck_api.values import EncodedArray

_ENCODED_AT_ONCE = 3 * 2**16  # bytes: a multiple of 3 that stays in the processor's cache
_MAX_LIST_DEPTH = 64


class CompileFields(TypedDict, total=False):
    filename: str
    pipeline: str | Sequence[str | PassSpec | Mapping[str, Any]]
    emit: Sequence[Emit]
    target: Target | Mapping[str, Any]
    allow_unregistered_dialects: bool
    legacy_syntax: bool
    cache: bool


class ExecuteFields(TypedDict, total=False):
    entry: str
    args: Sequence[Any]
    workgroups: Sequence[int] | None
    device: Device
    checks: bool
    timeout_s: float | None
    arrays: Literal["lists", "base64"]


class RunOptions(CompileFields, ExecuteFields, total=False):
    """The keywords of `run`. Any that is not a field of the request goes into its `execute`."""


class CompileOptions(CompileFields, total=False):
    """The keywords of `compile`, `submit` and `save_snippet`."""

    execute: ExecuteFields | ExecuteOptions | None


class RequestFields(CompileOptions, total=False):
    ir: Required[str]


Source: TypeAlias = str | RequestFields | CompileRequest
"""MLIR text, or a whole request."""


@dataclass(frozen=True)
class Body:
    """JSON in pieces. A memoryview stands for its base64, which is made as it is sent and never held whole."""

    pieces: Sequence[bytes | memoryview]
    jobs: int = 1
    run_s: float = 0
    """The most time that its programs may run."""

    @property
    def size(self) -> int:
        return sum(len(piece) if isinstance(piece, bytes) else (len(piece) + 2) // 3 * 4 for piece in self.pieces)

    def chunks(self) -> Iterator[bytes]:
        pending = bytearray()  # so that small pieces do not each take a system call
        for piece in self.pieces:
            if isinstance(piece, bytes):
                pending += piece
                continue
            for start in range(0, len(piece), _ENCODED_AT_ONCE):
                text = binascii.b2a_base64(piece[start : start + _ENCODED_AT_ONCE], newline=False)
                if len(pending) + len(text) < _ENCODED_AT_ONCE:
                    pending += text
                else:
                    yield bytes(pending) + text if pending else text
                    pending.clear()
        yield bytes(pending)

    async def async_chunks(self) -> AsyncIterator[bytes]:
        for chunk in self.chunks():
            yield chunk


def fields_of(source: Source, options: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(source, str):
        return {"ir": source, **options}
    if isinstance(source, Mapping | CompileRequest):
        return {**_as_dict(source), **options}
    if isinstance(source, bytes | bytearray) and source[:4] == b"ML\xefR":
        raise UsageError("this is MLIR bytecode, and only text is read; mlir-opt prints it as text")
    raise UsageError(f"expected MLIR text or a request, got {type(source).__name__}; for a file, pass its read_text()")


def request_body(fields: Mapping[str, Any]) -> Body:
    given = fields.get("execute")
    if not isinstance(given, Mapping | ExecuteOptions):
        return Body([_json(fields)])
    execute = _as_dict(given)
    if HAS_NUMPY and not isinstance(given, ExecuteOptions):
        execute.setdefault("arrays", "base64")
    args = execute.pop("args", [])
    if not isinstance(args, list | tuple):
        raise UsageError(f"args is a list with one value for each parameter, not {type(args).__name__}: write [value]")
    others = {name: value for name, value in fields.items() if name != "execute"}
    opening = _json({**others, "execute": {**execute, "args": []}}).removesuffix(b"]}}")
    arguments = _joined([_argument(index, value) for index, value in enumerate(args)])
    if not _is_on_tensors(fields.get("ir")):
        _warn_of_aliases({index: value for index, value in enumerate(args) if _is_array(value)})
    timeout = execute.get("timeout_s")
    run_s = timeout if isinstance(timeout, int | float) and 0 < timeout < 1e6 else Limits().max_run_s
    return Body([opening, *arguments, b"]}}"], run_s=run_s)


def batch_body(bodies: Sequence[Body]) -> Body:
    requests = _joined([body.pieces for body in bodies])
    return Body([b'{"requests":[', *requests, b"]}"], len(bodies), sum(body.run_s for body in bodies))


def _as_dict(value: Mapping[str, Any] | BaseModel) -> dict[str, Any]:
    """A model gives only what was set, so that an older server meets no field that it does not know."""
    if isinstance(value, BaseModel):
        return {name: field for name, field in value if name in value.model_fields_set}
    return dict(value)


def _joined(groups: Sequence[Sequence[bytes | memoryview]]) -> list[bytes | memoryview]:
    return [piece for group in groups for piece in (b",", *group)][1:]


def _json(value: object) -> bytes:
    try:
        return to_json(value)
    except (PydanticSerializationError, UnicodeError) as error:
        raise UsageError(f"the request cannot be written as JSON: {error}") from None


def _argument(index: int, value: object) -> list[bytes | memoryview]:
    try:
        if isinstance(value, EncodedArray | dict):
            return [_json(value)]
        if not _is_array(value):
            return [_json(_plain(value, 0))]
        from lowerdeck_api.arrays import to_bytes

        shape, dtype, data = to_bytes(value)
        return [_json({"shape": shape, "dtype": dtype, "base64": ""}).removesuffix(b'"}'), data, b'"}']
    except UsageError as error:
        raise UsageError(f"argument {index}: {error}") from None


def _is_on_tensors(ir: object) -> bool:
    """Tensors are values, so it does not matter whether their arrays share memory."""
    return isinstance(ir, str) and "tensor<" in ir and "memref<" not in ir


def _warn_of_aliases(arrays: Mapping[int, object]) -> None:
    if len(arrays) < 2:
        return
    from lowerdeck_api.arrays import find_overlap

    if pair := find_overlap(arrays):
        message = (
            f"arguments {pair[0]} and {pair[1]} share memory, but the program gets a separate buffer for each, so a"
            " store through one is not seen through the other. Pass a .copy() if that is intended; to alias them,"
            " pass one array and make the views in the program"
        )
        warnings.warn(message, AliasingWarning, stacklevel=_frames_in_sdk() + 1)


def _frames_in_sdk() -> int:
    """So that a warning names the user's line, whichever method it came through."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return len(list(takewhile(lambda frame: frame.f_globals.get("__package__") == __package__, frames)))


def _is_numpy_scalar(value: object) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].generic)


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not _is_numpy_scalar(value)


def _plain(value: Any, depth: int) -> object:
    """Numbers and nested lists, as JSON can hold them."""
    if isinstance(value, list | tuple) and depth < _MAX_LIST_DEPTH:
        return [_plain(item, depth + 1) for item in value]
    if not isinstance(value, int | float) and _is_numpy_scalar(value) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, complex):
        return [_plain(value.real, depth), _plain(value.imag, depth)]
    if isinstance(value, int | str):
        return value
    if isinstance(value, list | tuple):
        raise UsageError(f"its lists nest deeper than {_MAX_LIST_DEPTH}")
    if _is_array(value):
        raise UsageError("a list of arrays would lose their dtype; join them with numpy.stack")
    raise UsageError(f"expected a number, a boolean, nested lists or an array, got {type(value).__name__}")
