"""Programs: MLIR that the server has compiled once, and that is then called like a function."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, Unpack

from lowerdeck_api import blobs
from lowerdeck_api.bodies import ExecuteFields, Text, fields_of, request_body, run_body
from lowerdeck_api.errors import NotFoundError, UsageError
from lowerdeck_api.models import Diagnostic, ProgramInfo, Signature
from lowerdeck_api.results import Result
from lowerdeck_api.steps import Call, Operation, read, segment

if TYPE_CHECKING:
    from lowerdeck_api.client import AsyncClient, Client


class _Loaded(Result):
    id: str | None = None


class _Handle:
    def __init__(self, info: ProgramInfo, compiled: Result | None, is_local: bool) -> None:
        self._is_local = is_local
        self.id, self.device, self.checks = info.id, info.device, info.checks
        self.signatures: list[Signature] = info.signatures or []
        self.compiled = compiled
        """The response to loading it, with what `emit` asked for. None for a program that was found by its id."""
        self._path = f"/v1/programs/{segment(info.id)}"
        self._by_name = {each.name: each for each in reversed(self.signatures)}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings from loading it."""
        return self.compiled.diagnostics if self.compiled else []

    def _run(self, options: Mapping[str, Any]) -> Operation[Result]:
        if "entry" not in options and len(self._by_name) == 1:
            options = {**options, "entry": self.signatures[0].name}
        signature = self._by_name.get(options.get("entry", "main"))
        takes_memrefs = signature is not None and any(each.type.startswith("memref") for each in signature.parameters)
        call = Call("POST", f"{self._path}/run", run_body(options, takes_memrefs=takes_memrefs), label="running")
        result = blobs.read_result((yield from blobs.send(call, is_local=self._is_local))).raise_for_status()
        yield from blobs.fetch_arrays(result)
        if signature is None or options.get("arrays") == "lists":
            return result
        result.signatures = [signature]
        return result._with_types_of(signature.name)

    def _call(self, args: tuple[object, ...], options: Mapping[str, Any]) -> Operation[Any]:
        results = (yield from self._run({**options, "args": args})).results
        return results[0] if len(results) == 1 else tuple(results) or None

    def _delete(self) -> Operation[None]:
        with suppress(NotFoundError):  # also if a retry finds that the first attempt got through
            yield Call("DELETE", self._path)


class Program(_Handle):
    """From `Client.load`. Threads may share it. As a context manager, it is deleted at the end of the block."""

    def __init__(self, client: "Client", info: ProgramInfo, compiled: Result | None = None) -> None:
        super().__init__(info, compiled, client._is_local)
        self._perform = client._perform

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()

    def __call__(self, *values: object, **options: Unpack[ExecuteFields]) -> Any:
        """The result of `main`, or of the only function. Several come as a tuple, and none as None."""
        return self._perform(self._call(values, options))

    def run(self, **options: Unpack[ExecuteFields]) -> Result:
        """Call one of its functions. A failure raises a `JobError`."""
        return self._perform(self._run(options))

    def delete(self) -> None:
        self._perform(self._delete())


class AsyncProgram(_Handle):
    """`Program` for asyncio."""

    def __init__(self, client: "AsyncClient", info: ProgramInfo, compiled: Result | None = None) -> None:
        super().__init__(info, compiled, client._is_local)
        self._perform = client._perform

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()

    async def __call__(self, *values: object, **options: Unpack[ExecuteFields]) -> Any:
        """The result of `main`, or of the only function. Several come as a tuple, and none as None."""
        return await self._perform(self._call(values, options))

    async def run(self, **options: Unpack[ExecuteFields]) -> Result:
        """Call one of its functions. A failure raises a `JobError`."""
        return await self._perform(self._run(options))

    async def delete(self) -> None:
        await self._perform(self._delete())


def load(source: object, options: Mapping[str, Any], is_local: bool) -> Operation[tuple[ProgramInfo, Result]]:
    fields = fields_of(_text_of(source), options)
    if isinstance(emit := fields.get("emit"), list | tuple):
        fields["emit"] = [*emit, "signatures"]
    call = Call("POST", "/v1/programs", request_body(fields), label="compiling")
    loaded = read(_Loaded, (yield from blobs.send(call, is_local=is_local))).raise_for_status()
    yield from blobs.fetch_object(loaded)
    device, checks = fields.get("device", "cpu"), fields.get("checks", False)
    return ProgramInfo(id=loaded.id or "", device=device, checks=checks, signatures=loaded.signatures), loaded


def find(id: str) -> Operation[ProgramInfo]:
    return read(ProgramInfo, (yield Call("GET", f"/v1/programs/{segment(id)}")))


def _text_of(source: Any) -> Text:
    if isinstance(source, str | os.PathLike | bytes | bytearray):
        return source  # type: ignore[return-value]  # bytes are refused later, by what they hold
    if callable(getattr(source, "as_text", None)):
        return str(source.as_text())
    if not any("__str__" in vars(kind) for kind in type(source).__mro__[:-1]):
        kinds = "MLIR text, a Path, or an object whose as_text() or str() is MLIR"
        raise UsageError(f"expected {kinds}, got {type(source).__name__}")
    return str(source)
