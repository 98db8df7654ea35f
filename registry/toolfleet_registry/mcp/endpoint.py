"""Where an MCP server is, and how many sessions it may have."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from toolfleet_registry.limits import MIB, check_count, check_seconds

MAX_MESSAGE_BYTES = 32 * MIB

OLDER_TRANSPORT = (
    "uses the older HTTP+SSE transport, which toolfleet does not speak. Give its streamable-HTTP URL, "
    "which often ends in /mcp rather than /sse, or start it as a command"
)

_NETWORK_VARIABLES = frozenset(
    {
        *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY"),
        *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
        *("GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NIX_SSL_CERT_FILE"),
        *("NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "DENO_CERT", "DENO_TLS_CA_STORE"),
        *("NPM_CONFIG_CAFILE", "NPM_CONFIG_PROXY", "NPM_CONFIG_HTTPS_PROXY", "NPM_CONFIG_NOPROXY"),
        *("PIP_CERT", "PIP_PROXY", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS"),
    }
)


def with_network_variables(env: Mapping[str, str]) -> dict[str, str]:
    """`env`, and this process's proxies and trusted certificates, without which a server reaches nothing."""
    # Programs read these in either case, so an inherited https_proxy could beat a given HTTPS_PROXY.
    wanted = _NETWORK_VARIABLES - {name.upper() for name in env}
    return {name: value for name, value in os.environ.items() if name.upper() in wanted} | dict(env)


@dataclass(frozen=True, repr=False)
class Endpoint:
    """A URL, or a command to start."""

    url: str | None
    headers: Mapping[str, str]
    command: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None
    isolate: bool
    max_sessions: int
    idle_timeout: float
    connect_timeout: float
    secrets: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.command):
            raise ValueError("an MCP server needs either a command or a url")
        if self.url:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("url must start with http:// or https:// and name a host")
            if self.env or self.cwd:
                raise ValueError("env and cwd are for a command; a url takes headers")
        elif self.headers:
            raise ValueError("headers are for a url; a command takes env")
        for name, value in (*self.headers.items(), *self.env.items()):
            if not isinstance(value, str):
                raise ValueError(f"the value of {name} must be a string, not a {type(value).__name__}")
        check_count("max_sessions", self.max_sessions, 1)
        check_seconds("idle_timeout", self.idle_timeout)
        check_seconds("connect_timeout", self.connect_timeout)

    def __str__(self) -> str:
        # Never the path, the query or the arguments: they often hold a key.
        if self.url:
            return f"the MCP server at {urlsplit(self.url).netloc.rpartition('@')[2]}"
        return f"the MCP server {os.path.basename(self.command[0])!r}"
