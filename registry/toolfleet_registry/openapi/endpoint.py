"""Where an operation is sent, and what the tool's owner adds to every request."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

import httpx

from toolfleet_registry.masking import secrets_in
from toolfleet_registry.openapi.document import as_dict, as_list
from toolfleet_registry.openapi.operations import Operation
from toolfleet_registry.openapi.parameters import HEADER_NAME, PLACEHOLDER
from toolfleet_registry.tools.credentials import ToolCredential, as_headers


class Endpoint:
    """A server's URL, with the fixed headers and query that no argument can change."""

    def __init__(
        self,
        server: str,
        headers: dict[str, str],
        client: httpx.AsyncClient | None,
        key_names: frozenset[str],
    ) -> None:
        self.client = client
        self.headers = {"user-agent": "toolfleet"} if client is None else dict(client.headers)
        self.secrets: tuple[str, ...] = ()
        self.url: str | None = None
        """None where neither the document nor the owner names a host."""
        self.query = ""
        if url := _absolute(server, client):
            if url.userinfo:
                login = ToolCredential("basic", url.username, url.password)
                self.headers["authorization"] = f"Basic {login.secrets()[1]}"
                self.secrets = login.secrets()
            self.url = str(url.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
            self.query = "&".join(filter(None, [url.query.decode(), str(client.params) if client else ""]))
        self.headers |= headers
        self.secrets += tuple(secrets_in((*self.headers.items(), *parse_qsl(self.query)), key_names))

    def headers_for(self, credential: ToolCredential | None) -> dict[str, str]:
        """The fixed headers and the credential's, by lower-case name."""
        return self.headers | checked_headers(as_headers(credential)) if credential else self.headers


def server_url(operation: Operation, root: dict[str, Any]) -> str:
    """The first server of the operation, else of its path, else of the document, with defaults filled in."""
    lists = (as_list(level.get("servers")) for level in (operation.fields, operation.path_item, root))
    server = as_dict(next((servers[0] for servers in lists if servers), None))
    variables = as_dict(server.get("variables"))
    return PLACEHOLDER.sub(
        lambda match: str(as_dict(variables.get(match[1])).get("default", match[0])),
        str(server.get("url", "")),
    )


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Headers by lower-case name. The error never shows a value, which may be a secret."""
    for name, value in headers.items():
        if not (HEADER_NAME.fullmatch(name) and isinstance(value, str) and is_header_text(value.strip())):
            raise ValueError(f"the header {name!r} needs a legal name and a string of printable ASCII")
    return {name.lower(): value.strip() for name, value in headers.items()}


def is_header_text(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _absolute(server: str, client: httpx.AsyncClient | None) -> httpx.URL | None:
    if "{" in server:
        return None
    try:
        url = httpx.URL(server)
    except httpx.InvalidURL:
        return None
    if client and url.is_relative_url:
        url = client.base_url.join(url) if url.path.strip("/") else client.base_url
    return url if url.scheme in ("http", "https") and url.host else None
