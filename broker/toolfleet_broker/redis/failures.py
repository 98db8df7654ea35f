"""What can go wrong between a fleet and Redis, and one line for each that names the cause."""

import errno
import socket
import ssl
from collections.abc import Iterator

from redis import exceptions

from toolfleet_broker.errors import FleetFull, FleetUnavailable
from toolfleet_broker.redis.url import RedisURL

# redis-py cuts the code off the text of an error that it has a class for, and its versions differ in which.
_CODES: dict[type, str] = {
    exceptions.AskError: "ASK",
    exceptions.BusyLoadingError: "LOADING",
    exceptions.ClusterCrossSlotError: "CROSSSLOT",
    exceptions.ClusterDownError: "CLUSTERDOWN",
    exceptions.MasterDownError: "MASTERDOWN",
    exceptions.MovedError: "MOVED",
    exceptions.ReadOnlyError: "READONLY",
    exceptions.TryAgainError: "TRYAGAIN",
}
_MOVING = "the fleet's slot is moving to another node, and can be used again once it has"
_REDIRECTS = {
    "ASK": _MOVING,
    "TRYAGAIN": _MOVING,
    "MOVED": "the fleet's slot has moved to another node",
    "CLUSTERDOWN": "the Cluster is down, or no node has the fleet's slot",
    "MASTERDOWN": "it is a replica that has lost its primary. Use the primary's URL",
    "READONLY": "it is a read-only replica. Use the primary's URL",
    "UNBLOCKED": "it has become a replica",
}
_NOT_NOW = ("BUSY", "LOADING", "MISCONF", "NOREPLICAS")
_REFUSALS = {
    "unexpected symbol near '#'": "is older than 7.0, which toolfleet needs",
    "select is not allowed": "has only database 0. End the URL with /0",
    "db index is out of range": "has no such database. End the URL with /0",
    "unknown command 'sentinel'": "is not a Sentinel. Give a sentinel's port, or write redis://",
    "unknown command 'eval": "runs no scripts. If it is a Sentinel, write sentinel://",
    "running in protected mode": "takes only local clients until it has a password",
    "alert certificate required": "wants a client certificate. Add ssl_certfile and ssl_keyfile to the URL",
    "wrong version number": "does not speak TLS on this port. Write redis://, or give its TLS port",
    "protocol error": "answers in another protocol. Check the port",
}


class NotReady(exceptions.ConnectionError):
    """No connection can be made now. The text is the whole cause."""


class Redirected(NotReady):
    """The server refused a command, since it is not the fleet's primary now. Nothing was applied."""


class Misconfigured(NotReady):
    """The URL does not fit the servers that it names."""


class Refused(FleetUnavailable):
    """Trying again would not help."""


def code_of(error: BaseException) -> str:
    """The first word of Redis's error reply."""
    return _CODES.get(type(error)) or str(error).partition(" ")[0]


def as_redirect(error: exceptions.ResponseError) -> Redirected | None:
    cause = _REDIRECTS.get(code_of(error))
    return Redirected(cause) if cause else None


def explain(error: Exception, url: RedisURL, has_answered: bool) -> Exception:
    """Redis's or the network's error as a fleet's. One that is a fault of the command stays as it is."""
    causes, text = list(_causes(error)), " ".join(str(error).split()).rstrip(".")

    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    def refused(why: str) -> Refused:
        return Refused(f"Redis at {url.shown} {why}")

    def unreachable(why: str) -> FleetUnavailable:
        return FleetUnavailable(f"can't reach Redis at {url.shown}: {why}")

    if caused_by(exceptions.OutOfMemoryError):
        return FleetFull("Redis is out of memory, so nothing was stored. Raise maxmemory, or try later")
    if caused_by(Misconfigured):
        return refused(text)
    if caused_by(NotReady):
        return unreachable(text)
    if caused_by(exceptions.AuthenticationError):
        return refused(f"refused this user or password: {text}")
    if caused_by(exceptions.NoPermissionError):
        return refused(f"refused this user a command, key or channel: {text}")
    if caused_by(ssl.SSLCertVerificationError):
        return refused(f"has a certificate that can't be trusted: {text}. Check the host, and ssl_ca_certs")
    for sign, why in _REFUSALS.items():
        if sign in text.lower():
            return refused(why)
    if caused_by(socket.gaierror):
        return unreachable(f"{text}. Check the host's name")
    # For a host with several addresses, asyncio keeps only the text of each error.
    if caused_by(ConnectionRefusedError, FileNotFoundError) or f"[Errno {errno.ECONNREFUSED}]" in text:
        return unreachable(f"{text}. Start it, or set TOOLFLEET_URL")
    if any(code_of(cause) in _NOT_NOW for cause in causes) or "max number of clients" in text:
        return unreachable(text)
    if caused_by(exceptions.ConnectionError, exceptions.TimeoutError, OSError):
        # A server that expects the other of TLS and plain text hangs up, or stays silent.
        hint = f". Check that it is up, and whether this port {'has' if url.tls else 'needs'} TLS (rediss://)"
        return unreachable(f"{text or 'no answer in time'}{hint if url.nodes and not has_answered else ''}")
    return error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """redis-py wraps what goes wrong while it connects, and only some of its versions say `from`."""
    while error is not None:
        yield error
        if type(error) is not exceptions.ConnectionError:
            return
        error = error.__cause__ or error.__context__
