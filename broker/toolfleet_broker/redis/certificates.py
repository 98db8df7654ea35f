"""TLS to the nodes of a Cluster that announces addresses, and has one certificate for the URL's name.

redis-py checks a certificate against the host that it dials, and has no public way to give another name.
"""

from functools import cache
from ipaddress import ip_address
from typing import Any

import redis
import redis.asyncio


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


@cache
def expecting(library: Any, url_host: str) -> Any:
    """The library's TLS connection class. Where it dials an address, the certificate must name `url_host`."""

    def name_for(host: str) -> str:
        return url_host if _is_address(host) and not _is_address(url_host) else host

    class Blocking(redis.SSLConnection):
        def _wrap_socket_with_ssl(self, sock: Any) -> Any:
            dialled, self.host = self.host, name_for(self.host)
            try:
                return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
            finally:
                self.host = dialled

    class Async(redis.asyncio.SSLConnection):
        def _connection_arguments(self) -> Any:
            return {**super()._connection_arguments(), "server_hostname": name_for(self.host)}

    return Blocking if library is redis else Async
