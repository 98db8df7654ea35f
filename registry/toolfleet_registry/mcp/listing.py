"""Reads a server's tool list as it was sent, and reports later changes to it."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from mcp.types.methods import validate_server_result
from pydantic import ValidationError

from toolfleet_registry.errors import ToolError
from toolfleet_registry.mcp.endpoint import Endpoint
from toolfleet_registry.mcp.session import Session
from toolfleet_registry.terminal import printable

log = logging.getLogger("toolfleet.mcp")


async def list_tools(endpoint: Endpoint, headers: Mapping[str, str]) -> list[Any]:
    """The tools of every page, over a session that no call ever uses."""
    keeper = _ToolKeeper()
    session = Session(endpoint, headers, middleware=[keeper])
    try:
        # The session reports a slow start itself; this bounds the pages after it.
        async with asyncio.timeout(2 * endpoint.connect_timeout + 10):
            await session.list_tools()
        return keeper.tools
    except TimeoutError:
        raise ToolError(f"{endpoint} did not finish listing its tools") from None
    finally:
        session.close()
        await session.task


class ChangeLog:
    """Warns when a server says that its tools changed.

    The change is not followed, because a tool that came later would have passed no one's settings.
    """

    def __init__(self, endpoint: Endpoint, listed: list[Any]) -> None:
        self._endpoint = endpoint
        self._known = {tool["name"]: tool.get("inputSchema") for tool in listed}

    async def __call__(self, session: Session) -> None:
        try:
            now = {tool.name: tool.input_schema for tool in await session.list_tools()}
        except (ToolError, ValidationError):
            return
        before, self._known = self._known, now
        if changed := sorted(name for name in before | now if before.get(name) != now.get(name)):
            names = printable(", ".join(changed))
            log.warning("%s changed its tools: %s. Restart the worker to follow it", self._endpoint, names)


class _ToolKeeper:
    """Client middleware that keeps each listed tool whole, and hides the faulty ones from the SDK.

    The SDK refuses a whole page for one misplaced keyword in one tool's schema.
    """

    def __init__(self) -> None:
        self.tools: list[Any] = []

    async def __call__(self, message: Any, call_next: Any) -> dict[str, Any]:
        result: dict[str, Any] = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        page, version = result["tools"], message.context.protocol_version
        self.tools += [tool for tool in page if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
        return result | {"tools": [tool for tool in page if _is_valid(result | {"tools": [tool]}, version)]}


def _is_valid(page: dict[str, Any], version: str) -> bool:
    try:
        validate_server_result("tools/list", version, page)
    except ValidationError:
        return False
    return True
