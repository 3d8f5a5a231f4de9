"""Operations on blobs, and the sending of a body whose large parts go as blobs."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from lowerdeck_api.bodies import Body
from lowerdeck_api.errors import NO_BLOB, ApiError, InvalidRequestError, NotFoundError, UsageError
from lowerdeck_api.models import BlobInfo, CompileResponse, Info, Limits, Problem
from lowerdeck_api.payloads import Payload, changed_while_sent
from lowerdeck_api.steps import Call, Operation, read, segment
from lowerdeck_api.values import BlobArray, FetchedArray

NO_ROOM = (413, 507)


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


def send(call: Call) -> Operation[bytearray]:
    """Make a call, with the large parts of its body as blobs. They go inline if the server has no blobs or no room."""
    body = call.body
    if not isinstance(body, Body) or not body.prefers_blobs:
        return (yield call)
    limits = read(Info, (yield Call("GET", "/v1/info"))).limits
    if "blob_bytes" not in limits.model_fields_set:
        _check_size(body.least_size, limits, "body_bytes")
        return (yield call)
    try:
        return (yield from _send_with_blobs(replace(call, body=body.with_blobs()), body.payloads, limits))
    except ApiError as error:
        if error.status not in NO_ROOM or body.least_size > limits.body_bytes:
            raise
    return (yield call)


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
    yield partial(_measure_all, payloads)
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


def _store(payload: Payload) -> Operation[None]:
    try:
        yield Call("HEAD", f"/v1/blobs/{payload.id}")
    except NotFoundError:
        pass
    else:
        return
    yield from _post(payload, "/v1/blobs?evictable=true")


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
