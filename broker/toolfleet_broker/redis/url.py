"""Reads a Redis URL, in the forms that redis-py, Celery and Valkey's clients take."""

import inspect
import os
import re
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

import redis.asyncio
from redis.connection import parse_url

_PLAIN = ("redis", "valkey", "sentinel")
_TLS = ("rediss", "valkeys", "sentinels")
_SOCKET = ("unix", "redis+socket")
_FORMS = (
    "redis://[user:password@]host[:port][/db], rediss://..., unix:///path[?db=0] or "
    "sentinel://[user:password@]host:port[,host:port...]/master[/db]"
)
_TLS_OPTIONS = {name for name in inspect.signature(redis.asyncio.SSLConnection).parameters if "ssl_" in name}
_TLS_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
# A URL that other programs share may have these. toolfleet has its own time limits, retries and checks.
_IGNORED = re.compile(
    r"socket_\w+|retry_on_\w+|health_check_interval|max_connections|timeout|protocol"
    r"|decode_responses|legacy_responses|encoding|encoding_errors"
)


class Node(NamedTuple):
    host: str
    port: int


@dataclass(frozen=True, repr=False)
class RedisURL:
    shown: str
    """Without passwords or options."""
    nodes: tuple[Node, ...]
    """The server, nodes of a Cluster, or the sentinels. A Unix socket has none."""
    socket_path: str | None
    db: int
    login: dict[str, str]
    tls: dict[str, Any] | None
    client_name: str | None
    credential_provider: str | None
    sentinel: bool
    master: str | None
    sentinel_login: dict[str, str]


class _Malformed(ValueError):
    """Its reason repeats nothing that could be a password."""


def read_url(url: str) -> RedisURL:
    try:
        return _read(url.strip())
    except ValueError as error:
        # Neither the URL nor a parser's message is repeated: either may hold the password.
        advice = f"Write {_FORMS}, and percent-encode @ / ? # in a password"
        reason = f": {error}" if isinstance(error, _Malformed) else f". {advice}"
        raise ValueError(f"the Redis URL is malformed{reason}") from None


def _read(url: str) -> RedisURL:
    parts, hosts = _split(url)
    options: dict[str, Any] = parse_url(f"redis://?{parts.query}")  # type: ignore[no-untyped-call]
    socket, sentinel = parts.scheme in _SOCKET, parts.scheme.startswith("sentinel")
    steps = [unquote(step) for step in parts.path.split("/") if step and not socket]
    master = options.pop("master_name", None)
    if sentinel and steps and (len(steps) > 1 or not steps[0].isdigit()):
        master = steps.pop(0)
    db = options.pop("db", options.pop("virtual_host", "/".join(steps) or 0))
    if int(db) < 0 or (socket and not parts.path):
        raise ValueError

    given = {"username": parts.username, "password": parts.password}
    login = _take_login(options, "") | {name: unquote(text) for name, text in given.items() if text}
    user = f"{parts.username}:" if parts.password is not None else ":"
    read = RedisURL(
        shown=f"{parts.scheme}://{f'{user}***@' if '@' in parts.netloc else ''}{','.join(hosts)}{parts.path}",
        nodes=() if socket else tuple(_node(host, 26379 if sentinel else 6379) for host in hosts),
        socket_path=unquote(parts.path) if socket else None,
        db=int(db),
        login=login,
        tls=_take_tls(options) if parts.scheme in _TLS else None,
        client_name=options.pop("client_name", None),
        credential_provider=options.pop("credential_provider", None),
        sentinel=sentinel,
        master=master,
        sentinel_login=_take_login(options, "sentinel_"),
    )
    _refuse_unknown(options, read)
    return read


def _split(url: str) -> tuple[SplitResult, list[str]]:
    """One URL and its hosts. Celery lists several as `scheme://a;scheme://b`, and toolfleet as `a,b`."""
    urls = [urlsplit(each) for each in re.split(r";(?=[a-z]+://)", url.rstrip(";"))]
    first = urls[0]
    for each in urls:
        # These come of a password's own @ / ? or #.
        stray = each.fragment or (each.scheme not in _SOCKET and "@" in each.path + each.query)
        if stray or each.scheme != first.scheme or each.scheme not in (*_PLAIN, *_TLS, *_SOCKET):
            raise ValueError
    hosts = [host for each in urls for host in each.netloc.rpartition("@")[2].split(",")]
    path, query = max(each.path for each in urls), "&".join(each.query for each in urls)
    return first._replace(path=path, query=query), hosts


def _node(host: str, default_port: int) -> Node:
    parts = urlsplit(f"//{host}")
    name = unquote(parts.hostname or "localhost")
    name.encode("idna")  # As the resolver will, whose error is no OSError.
    return Node(name, parts.port or default_port)


def _take_login(options: dict[str, Any], prefix: str) -> dict[str, str]:
    return {name: options.pop(prefix + name) for name in ("username", "password") if prefix + name in options}


def _take_tls(options: dict[str, Any]) -> dict[str, Any]:
    tls = {name: options.pop(name) for name in _TLS_OPTIONS & set(options)}
    # Celery demands CERT_REQUIRED where redis-py takes only "required".
    check = tls.get("ssl_cert_reqs", "required").lower().removeprefix("ssl.").removeprefix("cert_")
    if check not in ("required", "optional", "none"):
        raise _Malformed("ssl_cert_reqs must be CERT_REQUIRED, CERT_OPTIONAL or CERT_NONE")
    for name in _TLS_FILES:
        if name in tls and not os.access(tls[name], os.R_OK):
            raise _Malformed(f"{name} names {tls[name]!r}, which is missing or can't be read")
    check_hostname = check != "none" and tls.get("ssl_check_hostname", True)
    return tls | {"ssl_cert_reqs": check, "ssl_check_hostname": check_hostname}


def _refuse_unknown(options: dict[str, Any], url: RedisURL) -> None:
    for name in options:
        if name.startswith("ssl") and url.tls is None:
            raise _Malformed(f"it has {name!r} and no TLS. For TLS, start it with rediss:// or sentinels://")
        if not _IGNORED.fullmatch(name):
            raise _Malformed(f"it has the unknown option {name!r}")
