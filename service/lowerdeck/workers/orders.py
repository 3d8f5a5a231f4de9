"""A worker process's part in programs: it loads one, or runs it from the images that came with the order."""

import os
import socket
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from lowerdeck.workers.arrays import Arrays
from lowerdeck.workers.blob_link import BlobClient
from lowerdeck.workers.intake import check_run, invalid_fields, parse_body
from lowerdeck.workers.loaded import MOST_OF_ONE_PROGRAM
from lowerdeck.workers.protocol import Catalog, Message, Order
from lowerdeck_api import CompileRequest, CompileResponse, ExecuteOptions, FieldError, Limits, ProgramRequest

if TYPE_CHECKING:
    from lowerdeck.programs import Image
    from lowerdeck.workers.engine import Engine

_ORDER_BYTES = 4096
_MOST_SIGNATURE_BYTES = 2**17


class Orders:
    def __init__(
        self,
        side: socket.socket,
        send: Callable[[Message, bytes], None],
        engine: "Engine",
        blobs: BlobClient,
        limits: Limits,
        catalog: Catalog,
    ) -> None:
        self._side, self._send = side, send
        self._engine, self._blobs = engine, blobs
        self._limits, self._catalog = limits, catalog
        self._descriptors = ExitStack()

    def answer(self, body: bytes) -> tuple[CompileResponse, list[bytes | memoryview]]:
        """The response to the order that is waiting, and the pieces of the reply. No image stays open."""
        text, descriptors, _, _ = socket.recv_fds(self._side, _ORDER_BYTES, MOST_OF_ONE_PROGRAM)
        with self._descriptors:
            for descriptor in descriptors:
                self._descriptors.callback(os.close, descriptor)
            order = Order.model_validate_json(text)
            arrays = Arrays(body, self._blobs, self._limits.body_bytes)
            if order.request_blob is None:
                response, signatures = self._load(parse_body(ProgramRequest, body))
                return response, [*arrays.encode(response), signatures]
            response = self._run(order, order.request_blob, arrays, descriptors)
            return response, arrays.encode(response)

    def _load(self, request: ProgramRequest) -> tuple[CompileResponse, bytes]:
        options, is_wanted = ExecuteOptions(device=request.device, checks=request.checks), "signatures" in request.emit
        check_run(options, self._limits, self._catalog.sandbox, self._catalog.devices)
        request.emit = [*request.emit, "signatures"]
        response, image = self._compile(request, options, requires_entry=False)
        signatures = to_json(response.signatures)
        response.signatures = response.signatures if is_wanted else None
        if image is None:
            return response, b""
        if image.manifest.entries and request.device == "cpu":
            self._engine.expect_call(image)
        return response, b"\n" + (signatures if len(signatures) <= _MOST_SIGNATURE_BYTES else b"null")

    def _run(self, order: Order, request_blob: str, arrays: Arrays, descriptors: list[int]) -> CompileResponse:
        options = parse_body(ExecuteOptions, arrays.json)
        if "device" in options.model_fields_set and options.device != order.device:
            message = f'the program was loaded for "{order.device}"; load it again for "{options.device}"'
            raise invalid_fields([FieldError(path="device", message=message)])
        options.device = order.device
        options.checks = options.checks if "checks" in options.model_fields_set else order.checks
        check_run(options, self._limits, self._catalog.sandbox, self._catalog.devices)
        self._send(Message.MORE_TIME, b"%f" % (self._limits.compile_s + self._limits.run_seconds(options)))
        arrays.load(options)
        images, timings_ms = list(map(self._engine.images.open, descriptors)), {}
        # Any image can say that a function does not exist.
        image = next((i for i in images if i.can_run(options) or options.entry not in i.manifest.functions), None)
        if image is None:
            with open(self._blobs.open(request_blob), "rb") as stored:
                request = parse_body(ProgramRequest, stored.read()[len(order.program) :])
            request.emit = []
            compiled, image = self._compile(request, options, requires_entry=True)
            if image is None:
                return compiled
            timings_ms = compiled.timings_ms
        response = self._engine.call(image, options)
        response.timings_ms = timings_ms | response.timings_ms
        return response

    def _compile(
        self, request: ProgramRequest, options: ExecuteOptions, *, requires_entry: bool
    ) -> "tuple[CompileResponse, Image | None]":
        """Gives the new image to the pool."""
        fields: dict[str, Any] = {name: getattr(request, name) for name in CompileRequest.model_fields}
        fields["execute"] = options
        with open(self._blobs.open(request.ir_blob), "rb") if request.ir_blob else nullcontext() as file:
            response, image = self._engine.load(
                CompileRequest.model_construct(None, **fields), file, requires_entry=requires_entry
            )
        if image is None:
            return response, None
        self._descriptors.callback(os.close, image)
        socket.send_fds(self._side, [b"i"], [image])
        self._send(Message.IMAGE, b"")
        return response, self._engine.images.open(image)
