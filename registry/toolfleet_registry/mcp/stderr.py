"""Logs a stdio server's standard error, masked: a crash there often prints the settings it was given."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TextIO

from toolfleet_registry.limits import MIB
from toolfleet_registry.masking import SHORTEST_SECRET, mask_text, spellings
from toolfleet_registry.mcp.endpoint import Endpoint
from toolfleet_registry.terminal import printable

log = logging.getLogger("toolfleet.mcp")


@contextmanager
def logged_stderr(endpoint: Endpoint) -> Iterator[TextIO]:
    """A file to give the server as its standard error."""
    reading, writing = os.pipe()
    relay = threading.Thread(target=_relay, args=(reading, endpoint), name="toolfleet-mcp-log", daemon=True)
    relay.start()
    try:
        with open(writing, "w", errors="replace") as file:
            yield file
    finally:
        relay.join(0.1)  # Its last words say why it did not start. A child of its own may keep the pipe open.


def _relay(descriptor: int, endpoint: Endpoint) -> None:
    # A secret of several lines, such as a private key, comes a line at a time.
    parts = [
        line for secret in endpoint.secrets for line in secret.splitlines() if len(line) >= SHORTEST_SECRET
    ]
    secrets, cut = spellings([*endpoint.secrets, *parts]), False
    with open(descriptor, errors="replace") as pipe:
        for line in iter(partial(pipe.readline, MIB), ""):
            # A cut may fall inside a secret, so no piece of an overlong line is shown.
            continued, cut = cut, len(line) == MIB and not line.endswith("\n")
            if not continued:
                shown = "[a line too long to log]" if cut else mask_text(line, secrets).rstrip()
                log.warning("%s: %s", endpoint, printable(shown))
