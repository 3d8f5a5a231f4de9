"""The large arrays of one request and of its response, which are attached to the bodies or else are blobs."""

from lowerdeck.workers.blob_link import BlobClient, store_object
from lowerdeck.workers.intake import Refusal, invalid_fields
from lowerdeck.workers.protocol import encode_response
from lowerdeck_api import BlobArray, CompileResponse, EncodedArray, ExecuteOptions, FieldError, attachments
from lowerdeck_api.values import RawArray


class Arrays:
    def __init__(self, body: bytes, blobs: BlobClient, body_bytes: int) -> None:
        self._blobs = blobs
        self._room = body_bytes
        size = attachments.json_size(body)
        self._is_binary = size is not None
        self.json = body[:size]
        try:
            extents = {} if size is None else attachments.extents(body, size)
        except ValueError as error:
            raise _malformed(str(error)) from None
        self._attached = {place: memoryview(body)[extent] for place, extent in extents.items()}

    def load(self, execute: ExecuteOptions | None) -> None:
        """Replace each argument that is attached, or names a blob, with its bytes."""
        if execute is None:
            if self._is_binary:
                raise _malformed("it is for a run, and this request has no execute")
            return
        for place, data in self._attached.items():
            value = execute.args[place] if place < len(execute.args) else None
            if not isinstance(value, EncodedArray) or value.base64:
                raise _malformed(f"argument {place} has bytes attached, but is not an array with an empty base64")
            execute.args[place] = RawArray.of(value.shape, value.dtype, data)
        for place, value in enumerate(execute.args):
            if isinstance(value, BlobArray):
                execute.args[place] = RawArray.of(value.shape, value.dtype, self._blobs.map(value.blob))
        self._is_binary &= execute.arrays != "blobs"

    def encode(self, response: CompileResponse) -> list[bytes | memoryview]:
        """The response's body. An array that the run left as bytes is attached if it can be, and else stored."""
        attached, room, execution = {}, self._room, response.execution
        for first, values in ((0, execution.results), (len(execution.results), execution.args)) if execution else ():
            for index, value in enumerate(values):
                if not isinstance(value, RawArray):
                    continue
                if self._is_binary and len(value.data) <= room:
                    attached[first + index], room = value.data, room - len(value.data)
                else:
                    values[index] = BlobArray(shape=value.shape, dtype=value.dtype, blob=self._blobs.put(value.data))
        store_object(response, self._blobs)
        json = encode_response(response)
        return [json, *attachments.trailer(len(json), attached)] if attached else [json]


def _malformed(problem: str) -> Refusal:
    return invalid_fields([FieldError(path="", message=f"the binary form is wrong: {problem}")])
