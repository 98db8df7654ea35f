"""Log lines that carry batch and call ids, and keep a stranger's text from drawing."""

import json
import logging
import sys
from datetime import UTC, datetime

from toolfleet_registry.terminal import printable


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
