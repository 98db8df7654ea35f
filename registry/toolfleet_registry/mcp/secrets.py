"""Tells the secrets among a server's settings from values, such as a time zone, that results may show."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"secret|passw|(key|token|pass|[_-]pwd|[_-]pat|auth|authorization|cookie|credentials?)$", re.IGNORECASE
)
_SHORTEST_SECRET = 6
"""Masking the value of `USE_AUTH=1` or `USE_AUTH=false` would corrupt results."""


def secrets_in(settings: Iterable[tuple[str, str]]) -> set[str]:
    """The values whose names say that they are secret, and the passwords in URLs."""
    found = set()
    for name, value in settings:
        if _SECRET_NAME.search(name):
            found |= {value, value.rpartition(" ")[2]}  # The second is the token of "Bearer token".
        if password := re.search(r"://[^/:@]*:([^/]+)@", value):
            found |= {password[1], unquote(password[1])}
    return {secret for secret in found if len(secret) >= _SHORTEST_SECRET}
