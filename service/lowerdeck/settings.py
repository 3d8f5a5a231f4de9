"""What an operator may change. Each field is also an environment variable, `LOWERDECK_` and its name in capitals."""

import os
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from lowerdeck_api import Limits


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8)


class Settings(BaseSettings, Limits):
    """The limits of a job, and how the server runs."""

    model_config = SettingsConfigDict(env_prefix="LOWERDECK_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    allowed_hosts: Annotated[list[str], NoDecode] = []
    workers: PositiveInt = Field(default_factory=_default_workers)
    recycle_bytes: PositiveInt = 256 * 2**20
    grace_s: NonNegativeFloat = 5.0
    access_log: bool = False
    unsafe_no_sandbox: bool = False

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split_at_commas(cls, names: object) -> object:
        return names.lower().replace(",", " ").split() if isinstance(names, str) else names

    @model_validator(mode="after")
    def _keep_default_run_time_legal(self) -> Self:
        if "run_s" in self.model_fields_set and self.run_s > self.max_run_s:
            raise ValueError("LOWERDECK_RUN_S is greater than LOWERDECK_MAX_RUN_S")
        return self

    @property
    def limits(self) -> Limits:
        fields = self.model_dump(include=set(Limits.model_fields))
        return Limits.model_validate(fields | {"run_s": min(self.run_s, self.max_run_s)})
