"""Request bodies. The server validates their fields, so one that is newer than this SDK can be sent."""

import binascii
import math
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, cast

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from lowerdeck_api import attachments
from lowerdeck_api.errors import AliasingWarning, UsageError
from lowerdeck_api.models import CompileRequest, Device, Emit, ExecuteOptions, Limits, PassSpec, Target
from lowerdeck_api.payloads import Payload, file_size, name_of, read_text, refuse_bytecode
from lowerdeck_api.results import HAS_NUMPY
from lowerdeck_api.values import LARGE_BYTES, BlobArray, EncodedArray, RawArray

_ENCODED_AT_ONCE = 3 * 2**16  # bytes: a multiple of 3 that stays in the processor's cache
_SENT_AT_ONCE = 2**20
_MAX_LIST_DEPTH = 64
_MAX_RUN_S = Limits().max_run_s
_MOST_INLINE_BYTES = 40 * 2**20  # of arrays: in base64 they leave room in a body of the default limit
_MODEL_BYTES = 8 * 2**20  # text past this, the default `ir_bytes`, is mostly weights
_IN_BASE64 = b'],"arrays":"base64"}}'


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
    argv: Sequence[str]
    workgroups: Sequence[int] | None
    device: Device
    checks: bool
    timeout_s: float | None
    arrays: Literal["lists", "base64", "blobs", "auto"]
    repeat: int
    threads: int | None
    profile: bool


class RunOptions(CompileFields, ExecuteFields, total=False):
    """The keywords of `run`. Any that is not a field of the request goes into its `execute`."""


class LoadOptions(CompileFields, total=False):
    """The keywords of `load`."""

    device: Device
    checks: bool


class CompileOptions(CompileFields, total=False):
    """The keywords of `compile`, `submit` and `save_snippet`."""

    execute: ExecuteFields | ExecuteOptions | None


class RequestFields(CompileOptions, total=False):
    ir: str | os.PathLike[str]
    ir_blob: str


Text: TypeAlias = str | os.PathLike[str]
"""MLIR text, or the path of a file that holds it."""
Source: TypeAlias = Text | RequestFields | CompileRequest
"""MLIR, or a whole request."""


@dataclass(frozen=True)
class Choice:
    """A part of a body that has two forms. The form for a server without blobs is built only if it is needed."""

    inline: Callable[[], Sequence["Piece"]]
    with_blobs: Sequence["Piece"]
    least_size: int = 0
    """Of the inline form."""
    attached: "Attachment | None" = None
    """A third form, for an array."""


class Attachment(NamedTuple):
    place: int
    json: bytes
    data: memoryview


Piece: TypeAlias = bytes | memoryview | Payload | Choice


@dataclass(frozen=True)
class Body:
    """JSON in pieces. A memoryview stands for its base64, which is made as it is sent, and a Payload for its id."""

    pieces: Sequence[Piece]
    jobs: int = 1
    run_s: float = 0
    """The most time that its programs may run."""
    attached: Sequence[Attachment] = ()

    @property
    def media_type(self) -> str:
        return attachments.MEDIA_TYPE if self.attached else "application/json"

    def with_attachments(self, body_bytes: int) -> "Body":
        """In the binary form, if it has large arrays and they fit."""
        forms = [piece.attached if isinstance(piece, Choice) else None for piece in self.pieces]
        pieces = [piece if form is None else form.json for piece, form in zip(self.pieces, forms, strict=True)]
        binary = replace(self, pieces=pieces, attached=list(filter(None, forms)))
        return binary if binary.with_blobs().size <= min(body_bytes, _MOST_INLINE_BYTES) else self

    @cached_property
    def prefers_blobs(self) -> bool:
        return any(isinstance(piece, Choice) for piece in self.pieces)

    def with_blobs(self) -> "Body":
        chosen = (piece.with_blobs if isinstance(piece, Choice) else [piece] for piece in self.pieces)
        return replace(self, pieces=list(chain.from_iterable(chosen)))

    @property
    def payloads(self) -> list[Payload]:
        return [piece for piece in self.with_blobs().pieces if isinstance(piece, Payload)]

    @property
    def least_size(self) -> int:
        return sum(piece.least_size if isinstance(piece, Choice) else _size(piece) for piece in self.pieces)

    @property
    def size(self) -> int:
        return sum(map(_size, self._inline)) + sum(map(len, self._trailer))

    @cached_property
    def _trailer(self) -> list[bytes | memoryview]:
        arrays = {each.place: each.data for each in self.attached}
        return attachments.trailer(sum(map(_size, self._inline)), arrays) if arrays else []

    @cached_property
    def _inline(self) -> list[bytes | memoryview]:
        pieces = chain.from_iterable(piece.inline() if isinstance(piece, Choice) else [piece] for piece in self.pieces)
        return [
            piece.id.encode() if isinstance(piece, Payload) else cast(bytes | memoryview, piece) for piece in pieces
        ]

    def chunks(self) -> Iterator[bytes | memoryview]:
        pending = bytearray()  # so that small pieces do not each take a system call
        for piece in self._inline:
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
        for part in self._trailer:
            yield from (part[start : start + _SENT_AT_ONCE] for start in range(0, len(part), _SENT_AT_ONCE))


def fields_of(source: Source, options: Mapping[str, Any]) -> dict[str, Any]:
    """Afterwards `ir` is a string, or the Path of a large file."""
    if isinstance(source, str):
        return {"ir": source, **options}
    if isinstance(source, bytes | bytearray):
        refuse_bytecode(source)
    if not isinstance(source, os.PathLike | Mapping | CompileRequest):
        raise UsageError(f"expected MLIR text, a Path or a request, got {type(source).__name__}")
    fields = {**({"ir": source} if isinstance(source, os.PathLike) else _as_dict(source)), **options}
    if isinstance(fields.get("ir"), os.PathLike):
        path = Path(fields["ir"])
        return {"filename": name_of(path), **fields, "ir": path if file_size(path) >= LARGE_BYTES else read_text(path)}
    return fields


def request_body(fields: Mapping[str, Any], *, expects_large_results: bool = False) -> Body:
    others = {name: value for name, value in fields.items() if name != "execute"}
    text = _large_text(others)
    given = fields.get("execute")
    if not isinstance(given, Mapping | ExecuteOptions):
        return Body(_opened(text, others | ({"execute": given} if "execute" in fields else {})))
    if text and text.least_size > _MODEL_BYTES:
        others.setdefault("emit", [])  # the default, `llvm_ir`, would spell out every weight
    execute = _as_dict(given)
    args = _take_args(execute)
    *start, opening = _opened(text, {**others, "execute": {**execute, "args": []}})
    assert isinstance(opening, bytes)
    arguments = _arguments(args, execute.get("arrays"))
    if not _is_on_tensors(fields.get("ir")):
        _warn_of_aliases({index: value for index, value in enumerate(args) if _is_array(value)})
    closing: Piece = b"]}}"
    if HAS_NUMPY and not isinstance(given, ExecuteOptions) and "arrays" not in execute:
        closing = _IN_BASE64
        if text or expects_large_results or any(isinstance(piece, Choice) for piece in arguments):
            closing = Choice(lambda: [_IN_BASE64], [b'],"arrays":"auto"}}'])
    return Body([*start, opening.removesuffix(b"]}}"), *arguments, closing], run_s=_run_seconds(execute))


def run_body(fields: Mapping[str, Any], *, takes_memrefs: bool) -> Body:
    """For a run of a program. A server that has programs also has blobs."""
    execute: dict[str, Any] = {"arrays": "auto", **fields} if HAS_NUMPY else dict(fields)
    args = _take_args(execute)
    arguments = _arguments(args, execute.get("arrays"))
    if takes_memrefs:
        _warn_of_aliases({index: value for index, value in enumerate(args) if _is_array(value)})
    return Body([_json({**execute, "args": []}).removesuffix(b"]}"), *arguments, b"]}"], run_s=_run_seconds(execute))


def _take_args(execute: dict[str, Any]) -> Sequence[object]:
    args = execute.pop("args", [])
    if not isinstance(args, list | tuple):
        raise UsageError(f"args is a list with one value for each parameter, not {type(args).__name__}: write [value]")
    return args


def _run_seconds(execute: Mapping[str, Any]) -> float:
    timeout = execute.get("timeout_s")
    return timeout if isinstance(timeout, int | float) and 0 < timeout < 1e6 else _MAX_RUN_S


def batch_body(bodies: Sequence[Body]) -> Body:
    requests = _joined([body.pieces for body in bodies])
    return Body([b'{"requests":[', *requests, b"]}"], len(bodies), sum(body.run_s for body in bodies))


def _as_dict(value: Mapping[str, Any] | BaseModel) -> dict[str, Any]:
    """A model gives only what was set, so that an older server meets no field that it does not know."""
    if isinstance(value, BaseModel):
        return {name: field for name, field in value if name in value.model_fields_set}
    return dict(value)


def _joined(groups: Sequence[Sequence[Piece]]) -> list[Piece]:
    return [piece for group in groups for piece in (b",", *group)][1:]


def _json(value: object) -> bytes:
    try:
        return to_json(value)
    except (PydanticSerializationError, UnicodeError) as error:
        raise UsageError(f"the request cannot be written as JSON: {error}") from None


def _size(piece: bytes | memoryview | Payload) -> int:
    return 64 if isinstance(piece, Payload) else len(piece) if isinstance(piece, bytes) else (len(piece) + 2) // 3 * 4


def _large_text(fields: dict[str, Any]) -> Choice | None:
    """Takes `ir` out of the fields if it is large."""
    ir = fields.get("ir")
    if not (isinstance(ir, Path) or (isinstance(ir, str) and len(ir) >= LARGE_BYTES)) or fields.get("ir_blob"):
        return None
    del fields["ir"]
    fields.pop("ir_blob", None)
    payload = Payload(ir)
    return Choice(
        lambda: [b'"ir":', _json(read_text(ir) if isinstance(ir, Path) else ir)],
        [b'"ir_blob":"', payload, b'"'],
        payload.least_size,
    )


def _opened(text: Choice | None, fields: Mapping[str, Any]) -> list[Piece]:
    return [_json(fields)] if text is None else [b"{", text, b"," * bool(fields) + _json(fields)[1:]]


def _arguments(args: Sequence[object], form: object) -> list[Piece]:
    """`form` is the caller's `arrays`. An inline one holds for as long as a body has room for it."""
    values = [_argument(index, value) for index, value in enumerate(args)]
    sizes = [len(value.data) for value in values if isinstance(value, RawArray)]
    least: float = math.inf if form in ("lists", "base64") else LARGE_BYTES
    if sum(size for size in sizes if size < least) > _MOST_INLINE_BYTES:
        least = LARGE_BYTES // 256
    return _joined(
        [
            _array(value, least, None if form == "blobs" else place) if isinstance(value, RawArray) else [value]
            for place, value in enumerate(values)
        ]
    )


def _argument(index: int, value: object) -> bytes | RawArray:
    try:
        if isinstance(value, RawArray):
            return value
        if isinstance(value, EncodedArray | BlobArray | dict):
            return _json(value)
        if not _is_array(value):
            return _json(_plain(value, 0))
        from lowerdeck_api.arrays import to_bytes

        return RawArray.of(*to_bytes(value))
    except UsageError as error:
        raise UsageError(f"argument {index}: {error}") from None


def _array(array: RawArray, least_for_blob: float, place: int | None) -> list[Piece]:
    """With no `place`, it is not to be attached."""
    head, data = _json({"shape": array.shape, "dtype": array.dtype})[:-1], array.data
    inline: list[Piece] = [head + b',"base64":"', data, b'"}']
    if len(data) < least_for_blob:
        return inline
    attached = None if place is None else Attachment(place, head + b',"base64":""}', data)
    return [Choice(lambda: inline, [head + b',"blob":"', Payload(data), b'"}'], _size(data), attached)]


def _is_on_tensors(ir: object) -> bool:
    """Tensors are values, so it does not matter whether their arrays share memory. A large file is not searched."""
    return isinstance(ir, Path) or (isinstance(ir, str) and "tensor<" in ir and "memref<" not in ir)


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
