"""What an operator may change. Each field is also an environment variable, `LOWERDECK_` and its name in capitals."""

import hashlib
import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from lowerdeck.cores import usable_cores
from lowerdeck_api import Limits

MIB, GIB = 2**20, 2**30
NATS_URL = re.compile(r"(?:nats|tls)://(?:[\w.~+=:-]+@)?(?:[\w.-]+|\[[0-9a-f:]+\]):\d{1,5}/?", re.ASCII)
API_KEY = re.compile(r"(?:([\w.-]{1,64}):)?([\w.~+/=-]{16,})", re.ASCII)


def _default_workers() -> int:
    return min(usable_cores(), 8)


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "lowerdeck")


def _split_names(names: object) -> object:
    return names.lower().replace(",", " ").split() if isinstance(names, str) else names


Names: TypeAlias = Annotated[list[str], NoDecode, BeforeValidator(_split_names)]


class Settings(BaseSettings, Limits):
    """The limits of a job, and how the server runs."""

    model_config = SettingsConfigDict(env_prefix="LOWERDECK_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    allowed_hosts: Names = []
    cors_origins: Names = []
    trusted_proxies: Names = []

    api_keys: Annotated[dict[str, SecretStr], NoDecode] = {}
    key_rate: PositiveFloat = 200.0
    key_concurrency: PositiveInt = 256
    public: bool = False
    public_rate: PositiveFloat = 5.0
    public_concurrency: PositiveInt = 4

    workers: PositiveInt = Field(default_factory=_default_workers)
    threads: PositiveInt = Field(default_factory=usable_cores)
    recycle_bytes: PositiveInt = 256 * MIB
    unsafe_no_sandbox: bool = False
    queue_size: PositiveInt = 1024
    queue_bytes: PositiveInt = GIB
    loaded_bytes: NonNegativeInt = 2 * GIB
    cache_bytes: NonNegativeInt = 128 * MIB

    data_dir: Path = Field(default_factory=_default_data_dir)
    store_bytes: Annotated[int, Field(ge=MIB)] = 16 * GIB
    result_ttl_s: Annotated[float, Field(ge=1)] = 86400.0
    blob_ttl_s: Annotated[float, Field(ge=1)] = 86400.0
    blob_quota_bytes: PositiveInt = 8 * GIB
    public_blob_quota_bytes: PositiveInt = 256 * MIB
    blob_copies_bytes: NonNegativeInt = 2 * GIB
    program_ttl_s: Annotated[float, Field(ge=1)] = 86400.0
    program_quota: NonNegativeInt = 10_000
    public_program_quota: NonNegativeInt = 100

    nats_url: SecretStr | None = None
    nats_replicas: Annotated[int, Field(ge=1, le=5)] = 1
    lease_s: Annotated[float, Field(ge=1)] = 10.0

    grace_s: NonNegativeFloat = 5.0
    drain_delay_s: NonNegativeFloat = 0.0
    access_log: bool = False
    log_format: Literal["json", "text"] | None = None

    @field_validator("api_keys", mode="before")
    @classmethod
    def _name_keys(cls, entries: object) -> object:
        if not isinstance(entries, str):
            return entries
        keys: dict[str, str] = {}
        for number, entry in enumerate(entries.replace(",", " ").split(), 1):
            if not (match := API_KEY.fullmatch(entry)):
                raise ValueError(
                    f"entry {number} is not NAME:SECRET with a secret of 16 or more letters and digits; "
                    "`openssl rand -hex 24` makes one"
                )
            name = match[1] or hashlib.sha256(entry.encode()).hexdigest()[:12]
            if name in keys or match[2] in keys.values():
                raise ValueError(f"entry {number} repeats an earlier name or secret")
            keys[name] = match[2]
        return keys

    @field_validator("nats_url")
    @classmethod
    def _check_urls(cls, urls: SecretStr | None) -> SecretStr | None:
        if urls and not all(map(NATS_URL.fullmatch, urls.get_secret_value().replace(",", " ").split() or [""])):
            raise ValueError("write nats://USER:PASSWORD@HOST:PORT (or tls://), with a password of letters and digits")
        return urls

    @model_validator(mode="after")
    def _keep_default_run_time_legal(self) -> Self:
        if "run_s" in self.model_fields_set and self.run_s > self.max_run_s:
            raise ValueError("LOWERDECK_RUN_S is greater than LOWERDECK_MAX_RUN_S")
        return self

    @property
    def has_secrets(self) -> bool:
        return bool(self.api_keys or self.nats_url)

    @property
    def limits(self) -> Limits:
        fields = self.model_dump(include=set(Limits.model_fields))
        return Limits.model_validate(fields | {"run_s": min(self.run_s, self.max_run_s)})
