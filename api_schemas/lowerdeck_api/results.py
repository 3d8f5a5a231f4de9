"""Responses, with their values as Python has them."""

import re
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Self, get_args

from pydantic import field_validator

from lowerdeck_api import errors
from lowerdeck_api.models import CompileResponse, Diagnostic, Emit, ExecuteOptions, Execution, Job, ProfileLine, Status
from lowerdeck_api.values import AttachedArray, EncodedArray, FetchedArray, Value

HAS_NUMPY = find_spec("numpy") is not None

_ERROR_OF = {
    Status.COMPILE_ERROR: errors.CompileError,
    Status.RUNTIME_ERROR: errors.RunError,
    Status.TIMEOUT: errors.LimitError,
    Status.LIMIT_EXCEEDED: errors.LimitError,
}
_VECTOR = re.compile(r"vector<(?:\d+x)*(\w+)>")
_FLOAT_COMPLEX = re.compile(r"complex<[bt]?f\w+>")
_PYTHON_NAMES = {
    **{f"execute.{name}": f"{name}=" for name in ExecuteOptions.model_fields},
    **{f"emit.{kind}": f'emit=["{kind}"]' for kind in get_args(Emit)},
    "allow_unregistered_dialects": "allow_unregistered_dialects=True",
    "/v1/passes": "Client.passes()",
    "/v1/dialects": "Client.dialects()",
}


class Result(CompileResponse):
    """A response. `execution` is as it came over the wire; `results` and `args` are its values, decoded."""

    _parameter_types: Sequence[str] = ()
    _result_types: Sequence[str] = ()

    @field_validator("diagnostics")
    @classmethod
    def _in_python_terms(cls, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
        return [each.reworded(_PYTHON_NAMES) for each in diagnostics]

    @property
    def ok(self) -> bool:
        return self.status is Status.OK

    def raise_for_status(self) -> Self:
        """Raise the `JobError` that suits a failure, and otherwise return this result."""
        if not self.ok:
            raise _ERROR_OF.get(self.status, errors.JobError)(self)
        return self

    @cached_property
    def results(self) -> list[Any]:
        """What the entry function returned."""
        values = _decode_all(self._execution.results, self._result_types)
        for index, type in enumerate(self._result_types[: len(values)]):
            if HAS_NUMPY and (vector := _VECTOR.fullmatch(type)):  # the wire has these as lists, with no dtype
                from lowerdeck_api.arrays import from_lists

                values[index] = from_lists(values[index], vector[1])
        return values

    @cached_property
    def args(self) -> list[Any]:
        """The arguments as the run left them. A tensor is None. The objects that were sent are never changed."""
        return _decode_all(self._execution.args, self._parameter_types)

    @property
    def stdout(self) -> str:
        return self._execution.stdout

    @property
    def stderr(self) -> str:
        return self._execution.stderr

    @property
    def profile(self) -> list[ProfileLine]:
        """The run's time by source line, hottest first, if `profile=True` asked for it."""
        return self._execution.profile or []

    @property
    def _execution(self) -> Execution:
        return self.execution or Execution()

    def _with_types_of(self, entry: str) -> Self:
        if signature := next((each for each in self.signatures or [] if each.name == entry), None):
            self._parameter_types, self._result_types = [each.type for each in signature.parameters], signature.results
        return self


class JobResult(Job):
    """A job's state, and its result once that is `done`."""

    response: Result | None = None


def _decode_all(values: Sequence[Value | None], types: Sequence[str]) -> list[Any]:
    decoded = [_decode(value) for value in values]
    for index, type in enumerate(types[: len(decoded)]):
        if _FLOAT_COMPLEX.fullmatch(type) and isinstance(decoded[index], list):
            decoded[index] = complex(*decoded[index])
    return decoded


def _decode(value: Value | None) -> Any:
    if isinstance(value, EncodedArray | FetchedArray) and HAS_NUMPY:
        from lowerdeck_api.arrays import from_encoded

        return from_encoded(value.as_raw() if isinstance(value, FetchedArray | AttachedArray) else value)
    if isinstance(value, list):
        return [_decode(item) for item in value]
    return float(value) if isinstance(value, str) else value  # "nan", "inf" or "-inf"
