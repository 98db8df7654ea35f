"""`toolfleet demo`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from toolfleet.cli.progress import follow, print_results
from toolfleet.cli.run import ask_person, decide_here

if TYPE_CHECKING:
    from toolfleet_broker.client.approval import Approval
    from toolfleet_broker.client.fleet import AsyncFleet


def demo(
    web: Annotated[
        bool, typer.Option("--web", help="Open the console on a busy shop, and decide there.")
    ] = False,
) -> None:
    """Run a batch through a private Redis and a real Celery worker."""
    from toolfleet import Fleet
    from toolfleet.demo_shop import CALLS, registry
    from toolfleet_registry.errors import import_extra

    if web:
        import_extra("toolfleet.gateway.serving", "serve")
        from toolfleet.demo_activity import registry
    with Fleet.local(registry) as fleet:
        print(
            f"Running {len(CALLS)} calls at once on a Celery worker. One fails and is retried, one times out,"
        )
        print("and the refund over 100 waits for approval.\n", flush=True)
        batch = fleet.submit(CALLS, identity="customer-7")
        follow(batch, until=lambda status: not {"queued", "running", "retrying"} & status.counts.keys())
        print("The other calls are done. The refund waits in Redis, and holds no worker slot.", flush=True)
        if web:
            import uvloop

            uvloop.run(_decide_in_console(fleet.aio, batch.id))
            return
        results = decide_here(fleet, batch, ask_person if sys.stdin.isatty() else _release)
    print()
    print_results(results)


async def _decide_in_console(fleet: "AsyncFleet", batch_id: str) -> None:
    import asyncio
    import threading
    import webbrowser

    from toolfleet.demo_activity import ROLES, keep_busy, open_shop
    from toolfleet.gateway.serving import listen, run_gateway, url_of
    from toolfleet_broker.client.tokens import Tokens

    async def report() -> None:
        print_results(await fleet.batch(batch_id).wait())
        print("\nThe console stays open, and the shop stays busy. Ctrl-C ends the demo.", flush=True)

    await open_shop(fleet)
    token = await Tokens(fleet.settings).create("desk-1", ["approve", "operate"], roles=ROLES)
    with listen("127.0.0.1", 0) as listener:
        link = f"{url_of(listener)}/#token={token}"
        print(f"\nApprove, edit or deny it in the console:\n\n    {link}\n", flush=True)
        if sys.stdout.isatty():  # On a thread, because some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        background = [asyncio.create_task(report()), asyncio.create_task(keep_busy(fleet))]
        await run_gateway(fleet, listener)
        for task in background:
            task.cancel()


def _release(approval: "Approval") -> None:
    approval.approve(by="demo")
    print(f"There is no terminal to ask on, so a consumer approved {approval.tool} {approval.arguments}.")
