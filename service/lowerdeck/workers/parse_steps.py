"""The parsing that `BodyParser` does, inline or in its process. Each step maps bytes to bytes, or raises Refusal."""

import json
from collections.abc import Callable
from typing import TypeAlias

from lowerdeck.workers.intake import MAX_NAME_LENGTH, Refusal, blobs_named, invalid_fields, parse_body, parse_request
from lowerdeck_api import BlobArray, FieldError, Limits, ProgramRequest

Step: TypeAlias = Callable[[bytes, Limits], bytes]


def outline(body: bytes, _: Limits) -> bytes:
    """The request without its bulky parts. Of its arguments, those in blobs are kept."""
    request = parse_request(body)
    request.ir = request.pipeline = ""
    request.emit = []
    if request.execute is not None:
        request.execute.args = [each for each in request.execute.args if isinstance(each, BlobArray)]
    return request.model_dump_json(exclude_unset=True).encode()


def outline_program(body: bytes, _: Limits) -> bytes:
    """What a server needs to know of a program's request."""
    request = parse_body(ProgramRequest, body)
    return request.model_copy(update={"ir": ""}).model_dump_json(include={"ir", "ir_blob", "device", "checks"}).encode()


def normalize(body: bytes, _: Limits) -> bytes:
    """A canonical form of the request, independent of the JSON's layout."""
    request = parse_request(body)
    if blobs_named(request):
        raise _invalid("", "a snippet is shared and kept for good, so it cannot name a blob; send its text and arrays")
    return request.model_dump_json(exclude_unset=True).encode()


def split_batch(body: bytes, limits: Limits) -> bytes:
    """The requests, one to a line. They are not validated here: each must fail alone."""
    try:
        batch = json.loads(body.decode("utf-8-sig"))
        if not isinstance(batch, dict) or not isinstance(requests := batch.pop("requests", None), list):
            raise _invalid("requests", 'the body is {"requests": [...]}, a list of what /v1/compile takes')
        if batch:
            raise _invalid(ascii(next(iter(batch)))[1:-1][:MAX_NAME_LENGTH], "Unknown field")
        if len(requests) > limits.batch:
            raise _invalid("requests", f"{len(requests)} is above the limit of {limits.batch} (LOWERDECK_BATCH)")
        return "\n".join(map(json.dumps, requests)).encode()
    except ValueError as error:
        raise _invalid("", f"Invalid JSON: {error}") from None
    except RecursionError:
        raise _invalid("", "Invalid JSON: it nests too deeply") from None


def _invalid(path: str, message: str) -> Refusal:
    return invalid_fields([FieldError(path=path, message=message)])


STEPS: list[Step] = [outline, outline_program, normalize, split_batch]
