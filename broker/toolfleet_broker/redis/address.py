"""Where Redis is: one URL, read once for every kind of connection."""

from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from toolfleet_broker.settings import Settings

_SENTINEL = ("sentinel", "sentinels")
_FORMS = (
    "redis://[user:password@]host[:port][/db], rediss://…, unix:///path[?db=0] or "
    "sentinel://[user:password@]host:port[,host:port…]/master[/db]"
)


class Address:
    """A Redis URL. Its text form hides passwords."""

    def __init__(self, url: str, timeout: float) -> None:
        self._url, self._timeout = url, timeout
        self._sentinels: list[tuple[str, int]] = []
        try:
            parts = urlsplit(url)
            login, at, hosts = parts.netloc.rpartition("@")
            if parts.fragment or (parts.scheme != "unix" and "@" in parts.path + parts.query):
                raise ValueError
            self._shown = f"{parts.scheme}://{login.partition(':')[0] * (':' in login)}{':***@' * bool(at)}"
            self._shown += hosts + parts.path
            if parts.scheme in _SENTINEL:
                self._read_sentinel_url(parts.scheme, login + at, hosts, parts.path, parts.query)
            elif parts.scheme != "unix" and parts.path.strip("/"):
                int(parts.path.strip("/"))
            options = redis.connection.parse_url(self._url)  # type: ignore[no-untyped-call]
        except ValueError:
            # Neither the URL nor the parser's message is repeated: either may hold the password.
            raise ValueError(
                f"the Redis URL is malformed. Write {_FORMS}, and percent-encode @ / ? # in a password"
            ) from None
        self.db: int = options.get("db", 0)

    @classmethod
    def of(cls, settings: Settings) -> "Address":
        return cls(settings.url, settings.connect_timeout)

    def _read_sentinel_url(self, scheme: str, login: str, hosts: str, path: str, query: str) -> None:
        for host in hosts.split(","):
            parts = urlsplit(f"//{host}")
            self._sentinels.append((parts.hostname or "localhost", parts.port or 26379))
        master, _, db = path.strip("/").partition("/")
        if not master:
            raise ValueError
        self._master = unquote(master)
        prefix = "sentinel_"
        self._sentinel_login = {
            k.removeprefix(prefix): v for k, v in parse_qsl(query) if k.startswith(prefix)
        }
        query = "&".join(pair for pair in query.split("&") if not pair.startswith(prefix))
        self._url = f"{'rediss' if scheme == 'sentinels' else 'redis'}://{login}master/{int(db or 0)}?{query}"

    def __repr__(self) -> str:
        return self._shown

    def pool(self, db: int | None = None, timeout: float | None = None) -> redis.ConnectionPool:
        """A pool of blocking connections."""
        options = self._options(redis, self.db if db is None else db, timeout or self._timeout)
        if not self._sentinels:
            return redis.ConnectionPool(**options)
        del options["host"]
        options["ssl"] = bool(options.pop("connection_class", None))
        pool: Any = redis.SentinelConnectionPool
        return pool(self._master, self._sentinel(redis, options), **options)  # type: ignore[no-any-return]

    def connection(self) -> redis.asyncio.Connection:
        """One unopened asyncio connection. Its user sets the time limits."""
        options = self._options(redis.asyncio, self.db, None)
        options["retry"] = Retry(NoBackoff(), 0)
        if self._sentinels:
            options["connection_class"] = self._following(options)
        pool: Any = redis.asyncio.ConnectionPool(**options)
        connection: redis.asyncio.Connection = pool.make_connection()
        return connection

    def _following(self, options: dict[str, Any]) -> type:
        """A connection class that asks for the primary whenever it opens.

        redis-py's own asks only when a pool opens it. Opened by a command, it goes to localhost.
        """
        address = self
        base: Any = options.get("connection_class", redis.asyncio.Connection)

        class Following(base):  # type: ignore[misc]
            async def _connect(self) -> None:
                sentinel = address._sentinel(redis.asyncio, options)
                try:
                    self.host, self.port = await sentinel.discover_master(address._master)
                finally:
                    for client in sentinel.sentinels:
                        await client.aclose()
                await super()._connect()

        return Following

    def _options(self, library: Any, db: int, timeout: float | None) -> dict[str, Any]:
        return {
            **library.connection.parse_url(self._url),
            "db": db,
            "protocol": 2,
            "decode_responses": False,
            "socket_timeout": timeout,
            "socket_connect_timeout": self._timeout,
            "socket_read_size": 1 << 18,
        }

    def _sentinel(self, library: Any, options: dict[str, Any]) -> Any:
        # A silent sentinel must leave time to ask the next one.
        patience = self._timeout / (len(self._sentinels) + 1)
        asking = {
            "socket_timeout": patience,
            "socket_connect_timeout": patience,
            "protocol": 2,
            "retry": library.retry.Retry(NoBackoff(), 0),
            "ssl": self._url.startswith("rediss:"),
            **{key: value for key, value in options.items() if key.startswith("ssl_")},
            **self._sentinel_login,
        }
        return library.Sentinel(self._sentinels, sentinel_kwargs=asking)
