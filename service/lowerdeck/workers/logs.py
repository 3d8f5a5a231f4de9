"""Logs: one JSON object to a line for collectors, or plain text for a terminal. No message holds a user's IR."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def _fields(record: logging.LogRecord) -> dict[str, object]:
    """The current request's or job's id, then the fields passed as `extra={"fields": ...}`."""
    current = request_id.get()
    return ({"request_id": current} if current else {}) | getattr(record, "fields", {})


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname.lower(), "message": super().format(record)}
        return json.dumps(entry | _fields(record))


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = (f"{name}={json.dumps(value)}" for name, value in _fields(record).items())
        return " ".join([self.formatTime(record), record.levelname, record.message, *fields])


def start_logging(log_format: str | None) -> None:
    as_text = log_format == "text" if log_format else sys.stderr.isatty()
    handler = logging.StreamHandler()
    handler.setFormatter(_TextFormatter() if as_text else _JsonFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
