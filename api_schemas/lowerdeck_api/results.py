"""Responses, with their values as Python has them."""

import re
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Self, get_args

from pydantic import field_validator

from lowerdeck_api import errors
from lowerdeck_api.models import CompileResponse, Diagnostic, Emit, ExecuteOptions, Execution, Job, Status
from lowerdeck_api.values import EncodedArray, Value

HAS_NUMPY = find_spec("numpy") is not None

_ERROR_OF = {
    Status.COMPILE_ERROR: errors.CompileError,
    Status.RUNTIME_ERROR: errors.RunError,
    Status.TIMEOUT: errors.LimitError,
    Status.LIMIT_EXCEEDED: errors.LimitError,
}
_VECTOR = re.compile(r"vector<(?:\d+x)*(\w+)>")
_PYTHON_NAMES = {
    **{f"execute.{name}": f"{name}=" for name in ExecuteOptions.model_fields},
    **{f"emit.{kind}": f'emit=["{kind}"]' for kind in get_args(Emit)},
    "allow_unregistered_dialects": "allow_unregistered_dialects=True",
    "/v1/passes": "Client.passes()",
    "/v1/dialects": "Client.dialects()",
}


class Result(CompileResponse):
    """A response. `execution` is as it came over the wire; `results` and `args` are its values, decoded."""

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
        values = [_decode(value) for value in self._execution.results]
        for index, type in enumerate(self._result_types[: len(values)]):
            if vector := _VECTOR.fullmatch(type):  # the wire has these as lists, with no dtype
                from lowerdeck_api.arrays import from_lists

                values[index] = from_lists(values[index], vector[1])
        return values

    @cached_property
    def args(self) -> list[Any]:
        """The arguments as the run left them. The objects that were sent are never changed."""
        return [_decode(value) for value in self._execution.args]

    @property
    def stdout(self) -> str:
        return self._execution.stdout

    @property
    def stderr(self) -> str:
        return self._execution.stderr

    @property
    def _execution(self) -> Execution:
        return self.execution or Execution()

    def _with_types_of(self, entry: str) -> Self:
        self._result_types = next((each.results for each in self.signatures or [] if each.name == entry), [])
        return self


class JobResult(Job):
    """A job's state, and its result once that is `done`."""

    response: Result | None = None


def _decode(value: Value | None) -> Any:
    if isinstance(value, EncodedArray) and HAS_NUMPY:
        from lowerdeck_api.arrays import from_encoded

        return from_encoded(value)
    if isinstance(value, list):
        return [_decode(item) for item in value]
    return float(value) if isinstance(value, str) else value  # "nan", "inf" or "-inf"
