"""Gives log records their call's ids, and masks credentials in them, whatever the handler.

A record made in an executor, or by the garbage collector, has no call. So the secrets of recent calls are
masked in every record of the process.
"""

import logging
from collections import OrderedDict
from typing import Any

from toolfleet_registry.context import current_call
from toolfleet_registry.masking import SHORTEST_SECRET, mask_text

MOST_SECRETS = 20_000


class _RecentSecrets:
    """Indexed by their endings, so that a search costs the same however many there are."""

    def __init__(self) -> None:
        self._order: OrderedDict[str, None] = OrderedDict()
        self._by_ending: dict[str, set[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._order)

    def add(self, secret: str) -> None:
        self._order[secret] = None
        self._order.move_to_end(secret)
        self._by_ending.setdefault(secret[-SHORTEST_SECRET:], set()).add(secret)
        if len(self._order) > MOST_SECRETS:
            oldest, _ = self._order.popitem(last=False)
            ending = oldest[-SHORTEST_SECRET:]
            self._by_ending[ending].discard(oldest)
            if not self._by_ending[ending]:
                del self._by_ending[ending]

    def found_in(self, text: str) -> set[str]:
        pieces = {text[at : at + SHORTEST_SECRET] for at in range(len(text))}
        return {
            secret for piece in pieces for secret in tuple(self._by_ending.get(piece, ())) if secret in text
        }


_recent = _RecentSecrets()
_marking = False


def hide_from_logs(secrets: tuple[str, ...]) -> None:
    """Mask these in all records from now on, in a process that marks its records."""
    if _marking:
        for secret in secrets:
            _recent.add(secret)


def mark_records() -> None:
    """Start marking and masking this process's records."""
    global _marking
    if _marking:
        return
    _marking, make = True, logging.getLogRecordFactory()

    def make_marked(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record, ctx = make(*args, **kwargs), current_call.get()
        if ctx:
            record.toolfleet = {"batch_id": ctx.batch_id, "call_id": ctx.call_id, "index": ctx.index}
        own = ctx.secrets if ctx else ()
        if own or _recent:
            text = _text(record)
            if secrets := _recent.found_in(text).union(own):
                # The exception goes too: its frames hold the secret in their variables.
                record.msg, record.args = mask_text(text, tuple(sorted(secrets, key=len, reverse=True))), ()
                record.exc_info = record.exc_text = None
        return record

    logging.setLogRecordFactory(make_marked)


def _text(record: logging.LogRecord) -> str:
    try:
        return logging.Formatter().format(record)
    except (TypeError, ValueError, KeyError):  # A bad format string is the log's trouble, not the tool's.
        return f"{record.msg} {record.args}"
