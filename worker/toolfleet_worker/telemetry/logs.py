"""Logs that carry batch and call ids, hide credentials, and keep a stranger's text from drawing."""

import json
import logging
import sys
from datetime import UTC, datetime
from functools import cache
from typing import Any

from toolfleet_registry.context import current_call
from toolfleet_registry.masking import mask_text
from toolfleet_registry.terminal import printable


@cache
def mark_records() -> None:
    """Give each record made inside a call that call's ids, and mask its secrets, whatever the handler."""
    make = logging.getLogRecordFactory()

    def make_marked(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        if ctx := current_call.get():
            record.toolfleet = {"batch_id": ctx.batch_id, "call_id": ctx.call_id, "index": ctx.index}
            if ctx.secrets:
                record.msg, record.args = mask_text(_text(record), ctx.secrets), ()
                record.exc_info = record.exc_text = None
        return record

    logging.setLogRecordFactory(make_marked)


def _text(record: logging.LogRecord) -> str:
    try:
        return logging.Formatter().format(record)
    except (TypeError, ValueError, KeyError):  # A bad format string is the log's trouble, not the tool's.
        return f"{record.msg} {record.args}"


class Formatter(logging.Formatter):
    """One JSON object a record, or a line of text with any further lines indented."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message, *rest = super().format(record).split("\n")
        call = getattr(record, "call", None) or getattr(record, "toolfleet", {})
        if self._as_json:
            entry = {
                "time": time,
                "level": record.levelname.lower(),
                "logger": record.name,
                "message": message,
            }
            return json.dumps(entry | call | ({"detail": "\n".join(rest)} if rest else {}))
        ids = "".join(f" {name}={value}" for name, value in call.items())
        return "\n    ".join(map(printable, [f"{time} {record.levelname:<7} {message}{ids}", *rest]))


def log_to_stderr(level: str, as_json: bool) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Formatter(as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # Libraries stay at WARNING: at INFO they log URLs and task arguments.
    logging.getLogger("toolfleet").setLevel(level.upper())
