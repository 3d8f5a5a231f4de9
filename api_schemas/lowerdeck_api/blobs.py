"""Operations on blobs, and the sending of a body whose large parts go as blobs."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from lowerdeck_api import attachments
from lowerdeck_api.bodies import Body
from lowerdeck_api.errors import NO_BLOB, ApiError, InvalidRequestError, NotFoundError, TransportError, UsageError
from lowerdeck_api.models import BlobInfo, CompileResponse, Info, Limits, Problem
from lowerdeck_api.payloads import Payload, changed_while_sent
from lowerdeck_api.results import Result
from lowerdeck_api.steps import Call, Operation, read, segment
from lowerdeck_api.values import AttachedArray, BlobArray, EncodedArray, FetchedArray

NO_ROOM = (413, 507)
_EVICTABLE = "/v1/blobs?evictable=true"


def upload(data: bytes | bytearray | memoryview | str | os.PathLike[str]) -> Operation[str]:
    if isinstance(data, os.PathLike):
        if Path(data).exists() and not Path(data).is_file():
            raise UsageError(f"{data} is not a regular file; pass its bytes")
        payload = Payload(Path(data))
    elif isinstance(data, str):
        payload = Payload(data)
    elif isinstance(data, bytes | bytearray | memoryview):
        view = memoryview(data)
        payload = Payload(view.cast("B") if view.c_contiguous and view.nbytes else memoryview(bytes(view)))
    else:
        raise UsageError(f"expected bytes, text or a Path, got {type(data).__name__}; for an array, pass its .data")
    yield payload.measure
    yield from _post(payload, "/v1/blobs")
    return payload.id


def download(id: str) -> Operation[bytearray]:
    return (yield Call("GET", f"/v1/blobs/{segment(id)}", label="downloading"))


def delete(id: str) -> Operation[None]:
    yield Call("DELETE", f"/v1/blobs/{segment(id)}")


def send(call: Call, *, is_local: bool = False) -> Operation[bytearray]:
    """Make a call, with the large parts of its body as blobs. They go inline if the server has no blobs or no room.

    To a server that `is_local`, sending takes about as long as hashing, so what is new goes unhashed.
    """
    body = call.body
    if not isinstance(body, Body) or not body.prefers_blobs:
        return (yield call)
    info = read(Info, (yield Call("GET", "/v1/info")))
    limits = info.limits
    if "blob_bytes" not in limits.model_fields_set:
        _check_size(body.least_size, limits, "body_bytes")
        return (yield call)
    best = body.with_attachments(limits.body_bytes) if is_local and info.binary_runs else body
    try:
        for payload in best.payloads if is_local else ():
            yield from _store_unhashed(payload, limits)
        return (yield from _send_with_blobs(replace(call, body=best.with_blobs()), best.payloads, limits))
    except ApiError as error:
        if error.status not in NO_ROOM or body.least_size > limits.body_bytes:
            raise
    return (yield call)


def read_result(answer: bytearray) -> Result:
    """Of a run, which may be in the binary form."""
    if (size := attachments.json_size(answer)) is None:
        return read(Result, answer)
    result = read(Result, answer[:size])
    lists = (result.execution.results, result.execution.args) if result.execution else ()
    places = [(values, index) for values in lists for index in range(len(values))]
    try:
        for place, extent in attachments.extents(answer, size).items():
            values, index = places[place]
            if not isinstance(array := values[index], EncodedArray):
                raise ValueError("it has bytes for a value that is no array")
            values[index] = AttachedArray.of(array, answer, extent)
    except (ValueError, IndexError) as error:
        raise TransportError(f"the answer is not that of a Lowerdeck server ({error})") from None
    return result


def fetch_object(response: CompileResponse) -> Operation[None]:
    if response.object_blob is not None:
        response.attach_object((yield from download(response.object_blob)))


def fetch_arrays(response: CompileResponse, sent: Body | None = None) -> Operation[None]:
    """Give each array that came as a blob its bytes. One that was sent, or has come already, is copied instead."""
    yield from fetch_object(response)
    payloads = sent.payloads if sent is not None and sent.prefers_blobs else []
    known = {each.id: each.source for each in payloads if isinstance(each.source, memoryview)}
    for values in (response.execution.results, response.execution.args) if response.execution else ():
        for index, value in enumerate(values):
            if isinstance(value, BlobArray):
                data = bytearray(known[value.blob]) if value.blob in known else (yield from download(value.blob))
                values[index], known[value.blob] = FetchedArray.of(value, data), memoryview(data)


def _send_with_blobs(call: Call, payloads: list[Payload], limits: Limits) -> Operation[bytearray]:
    for payload in payloads:
        _check_size(payload.least_size, limits, "blob_bytes")
    if unmeasured := [payload for payload in payloads if not payload.id]:
        yield partial(_measure_all, unmeasured)
    for payload in payloads:
        yield from _store(payload)
    try:
        return (yield call)
    except NotFoundError as error:
        if error.problem.type != NO_BLOB or not payloads:
            raise
    for payload in payloads:  # one was deleted or evicted in between
        yield from _store(payload)
    return (yield call)


def _measure_all(payloads: list[Payload]) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as threads:  # hashing releases the GIL
        list(threads.map(Payload.measure, payloads))


def _store_unhashed(payload: Payload, limits: Limits) -> Operation[None]:
    if payload.least_size <= limits.blob_bytes and payload.skip_hashing():
        try:
            payload.id = read(BlobInfo, (yield Call("POST", _EVICTABLE, payload, label="uploading"))).id
        except ApiError as error:
            if error.status not in NO_ROOM:  # It needs no room if the server has it already.
                raise


def _store(payload: Payload) -> Operation[None]:
    try:
        yield Call("HEAD", f"/v1/blobs/{payload.id}")
    except NotFoundError:
        pass
    else:
        return
    yield from _post(payload, _EVICTABLE)


def _post(payload: Payload, path: str) -> Operation[None]:
    if read(BlobInfo, (yield Call("POST", path, payload, label="uploading"))).id != payload.id:
        raise changed_while_sent()


def _check_size(size: int, limits: Limits, name: str) -> None:
    """Refuse as the server would, but before the bytes are hashed and sent."""
    if size > (limit := getattr(limits, name)):
        detail = (
            f"the {name.removesuffix('_bytes')} is larger than the limit of {limit} bytes (LOWERDECK_{name.upper()})"
        )
        raise InvalidRequestError(Problem(title="Content Too Large", status=413, detail=detail))
