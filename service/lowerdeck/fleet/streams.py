"""Creates JetStream streams, and joins existing ones without weakening them.

Every server and worker declares the streams when it starts, each with its own settings. Fewer replicas, a shorter
time to live or a smaller size would discard data, so a process may only raise them, and only by a setting that its
operator gave. All else in a stream's configuration, such as an operator's placement rules, is kept.
"""

import json
import logging
import math
from typing import Any, NamedTuple

from nats.aio.client import Client
from nats.js.errors import APIError, NotFoundError

log = logging.getLogger(__name__)

NANOSECONDS = 10**9
NAME_IN_USE = 10058  # JetStream's code for a stream that exists with another configuration
API_TIMEOUT_S = 5


class Capacity(NamedTuple):
    """A field of a stream's configuration for which more is safer. Zero or less means unlimited."""

    field: str
    value: int
    setting: str
    is_explicit: bool
    """Whether the operator gave the setting. A default applies only to a new stream."""


async def call_api(client: Client, subject: str, request: object = None) -> dict[str, Any]:
    """In plain JSON: the client's own types would drop the fields of a newer server."""
    payload = b"" if request is None else json.dumps(request).encode()
    reply: dict[str, Any] = json.loads((await client.request(f"$JS.API.{subject}", payload, API_TIMEOUT_S)).data)
    if "error" in reply:
        raise APIError.from_error(reply["error"])
    return reply


async def ensure_stream(client: Client, config: dict[str, Any], capacities: list[Capacity]) -> None:
    name = config["name"]
    try:
        existing = (await call_api(client, f"STREAM.INFO.{name}"))["config"]
    except NotFoundError:
        try:
            fields = config | {each.field: each.value for each in capacities}
            await call_api(client, f"STREAM.CREATE.{name}", _without_stale_reads(fields))
        except APIError as error:
            if error.err_code != NAME_IN_USE:
                raise
            await ensure_stream(client, config, capacities)  # another process created it first
        return
    if raised := _raised(existing, capacities):
        log.info("raising %s of the stream %s", ", ".join(raised), name)
        await call_api(client, f"STREAM.UPDATE.{name}", _without_stale_reads(existing | raised))


def _raised(existing: dict[str, Any], capacities: list[Capacity]) -> dict[str, int]:
    raised = {}
    for field, value, setting, is_explicit in capacities:
        if not is_explicit:
            continue
        wanted, actual = (each if each > 0 else math.inf for each in (value, existing[field]))
        if wanted > actual:
            raised[field] = value
        elif wanted < actual:
            log.warning(
                "LOWERDECK_%s is lower than %s of the stream %s, which is kept; `nats stream edit` lowers it",
                *(setting.upper(), field, existing["name"]),
            )
    return raised


def _without_stale_reads(config: dict[str, Any]) -> dict[str, Any]:
    """Replicas would answer direct reads too, and may lag behind the leader."""
    return config | {"allow_direct": False} if config["num_replicas"] > 1 else config
