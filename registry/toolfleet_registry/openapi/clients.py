"""The HTTP client that all toolsets on an event loop share."""

import asyncio
from collections.abc import AsyncGenerator
from functools import cache
from types import ModuleType
from typing import Self, cast
from urllib.request import getproxies, proxy_bypass

import httpx

from toolfleet_registry.errors import import_extra

# Under the 5 s after which many servers drop an idle connection: a request that meets the drop fails.
_IDLE_SECONDS = 4.0

_ssl_context = cache(httpx.create_ssl_context)


def import_transport() -> ModuleType:
    return import_extra("httpx_aiohttp", "openapi")


class SharedClient:
    """Borrowed with `async with`. Timeouts and concurrency are left to the pipeline.

    It sends straight to the transport. That halves the CPU time of `httpx.AsyncClient`, and leaves no
    cookie jar through which one identity's session could reach another's call.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._borrowers = 0
        self._transports: dict[tuple[str, bytes], httpx.AsyncBaseTransport] = {}
        self._lifetime: AsyncGenerator[None, None] | None = None

    async def send(self, request: httpx.Request) -> httpx.Response:
        """The response, with its content unread."""
        origin = request.url.scheme, request.url.netloc
        if origin not in self._transports:
            self._transports[origin] = _transport(request.url)
        return await self._transports[origin].handle_async_request(request)

    async def __aenter__(self) -> Self:
        self._borrowers += 1
        if self._lifetime is None:
            self._lifetime = self._live()
            await anext(self._lifetime)
        return self

    async def __aexit__(self, *error: object) -> None:
        self._borrowers -= 1
        await self.close_if_retired()

    async def close_if_retired(self) -> None:
        if self._lifetime and not self._borrowers and _shared.get(self._loop) is not self:
            await self._lifetime.aclose()

    async def _live(self) -> AsyncGenerator[None, None]:
        # A loop closes its open async generators as it ends. It offers no other hook.
        try:
            yield
        finally:
            if _shared.get(self._loop) is self:
                del _shared[self._loop]
            for transport in self._transports.values():
                await transport.aclose()


def _transport(url: httpx.URL) -> httpx.AsyncBaseTransport:
    proxies = {} if proxy_bypass(url.netloc.decode()) else getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    transport = import_transport().AiohttpTransport(
        verify=_ssl_context(),
        limits=httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS),
        proxy=httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}") if proxy else None,
    )
    # aiohttp would send a PUT or DELETE again after a dropped connection. That is for `retries` to allow.
    transport.client = transport.get_client()
    transport.client._retry_connection = False
    return cast(httpx.AsyncBaseTransport, transport)


_shared: dict[asyncio.AbstractEventLoop, SharedClient] = {}


def shared_client() -> SharedClient:
    """The running loop's client."""
    loop = asyncio.get_running_loop()
    if loop not in _shared:
        for ended in [other for other in list(_shared) if other.is_closed()]:
            _shared.pop(ended, None)
        _shared[loop] = SharedClient(loop)
    return _shared[loop]


async def retire_shared_client() -> None:
    """Close the running loop's client once the requests on it have ended. A later call opens another."""
    if shared := _shared.pop(asyncio.get_running_loop(), None):
        await shared.close_if_retired()
