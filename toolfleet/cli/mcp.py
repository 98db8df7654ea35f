"""`toolfleet mcp`."""

import os
import signal
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from toolfleet.cli.options import TOOLS_HELP, Namespace, Url

if TYPE_CHECKING:
    from anyio import CancelScope

    from toolfleet import AsyncFleet


def mcp(
    identity: Annotated[str | None, typer.Option(help="Whom the calls act for.")] = None,
    tools: Annotated[
        str | None,
        typer.Option(help=f"Serve these here, with no set-up and nobody to approve calls: {TOOLS_HELP}"),
    ] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Serve the fleet's tools to an MCP client, over standard input and output."""
    import asyncio

    from toolfleet_registry.errors import import_extra

    if tools and (url or namespace):
        raise ValueError("--tools starts a private fleet, so it does not go with --url or --namespace")
    import_extra("mcp.server.stdio", "mcp")
    asyncio.run(_serve(identity, tools, url, namespace))


async def _serve(identity: str | None, tools: str | None, url: str | None, namespace: str | None) -> None:
    import anyio
    from mcp.server.stdio import stdio_server

    from toolfleet import AsyncFleet, load_tools
    from toolfleet.mcp_serving import FleetServer

    # The client gets a descriptor of its own, so that nothing a tool or its child prints reaches it.
    wire = anyio.wrap_file(os.fdopen(os.dup(1), "w", encoding="utf-8"))
    os.dup2(2, 1)
    received: list[int] = []
    async with AsyncExitStack() as stack:
        opening = AsyncFleet.local(load_tools(tools)) if tools else AsyncFleet(url, namespace=namespace)
        fleet = await stack.enter_async_context(opening)
        server = FleetServer(fleet, identity)
        async with stdio_server(stdout=wire) as (reading, writing):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_stop_on_signal, tasks.cancel_scope, received)
                if tools:
                    tasks.start_soon(_deny_all, fleet)
                await server.run(reading, writing)
                tasks.cancel_scope.cancel()
            if received:  # The calls are cancelled by now, and the SDK's reader would wait for another line.
                await stack.aclose()
                signal.signal(received[0], signal.SIG_DFL)
                signal.raise_signal(received[0])


async def _stop_on_signal(serving: "CancelScope", received: list[int]) -> None:
    import anyio

    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        received.append(await anext(signals))
        serving.cancel()


async def _deny_all(fleet: "AsyncFleet") -> None:
    from toolfleet import ApprovalConflict

    async for approval in fleet.approvals.consume("mcp"):
        with suppress(ApprovalConflict):
            await approval.deny(by="mcp", reason="this is a private fleet, which no approver can reach.")
