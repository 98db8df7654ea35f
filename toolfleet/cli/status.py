"""`toolfleet status`, `toolfleet ping` and `toolfleet doctor`."""

import socket
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from toolfleet.cli.exits import Exit
from toolfleet.cli.options import Json, Namespace, Url, connect
from toolfleet.cli.output import console, duration, print_json, state, table
from toolfleet_registry.terminal import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

    from toolfleet import FleetStatus
    from toolfleet_broker.client.fleet import AsyncFleet
    from toolfleet_broker.monitor.health import Finding

_MOST_IDLE_TOOLS = 20
_MOST_DEAD_WORKERS = 5


def status(
    watch: Annotated[bool, typer.Option("--watch", help="Refresh every second.")] = False,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Show workers, queues, pending approvals, and each tool's last minute."""
    from rich.live import Live

    fleet, screen = connect(url, namespace), console()
    with Live(console=screen, auto_refresh=False, redirect_stdout=False) as live:
        while True:
            now = fleet.status()
            if as_json:
                print_json(now.to_dict())
            elif watch and screen.is_terminal:
                live.update(_view(now), refresh=True)
            else:
                screen.print(_view(now))
            if not watch:
                return
            time.sleep(1)


def _view(now: "FleetStatus") -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    workers = [(w.name, ", ".join(w.queues), w.tools, f"{w.running}/{w.concurrency}") for w in now.workers]
    queues = [
        (q.name, q.depth, duration(q.age or None), q.retrying, q.workers, ", ".join(q.unserved))
        for q in now.queues
    ]
    shown = [
        tool
        for tool in now.tools
        if tool.attempts or tool.errors or tool.waiting or tool.retrying or len(now.tools) <= _MOST_IDLE_TOOLS
    ]
    tools = [
        (t.name, t.waiting, t.retrying, f"{t.per_second:.2f}", t.errors, duration(t.p50), duration(t.p99))
        for t in shown
    ]
    approvals = _some(now.pending_approvals, "pending approval")
    return Group(
        f"{now.namespace}: {_some(len(now.workers), 'worker')}, {approvals}",
        *(Text(printable(warning), "yellow") for warning in _warnings(now)),
        "",
        table(("worker", "queues", "tools", "running"), workers),
        "",
        table(("queue", "waiting", "age", "retrying", "workers", "unserved tools"), queues),
        "",
        table(("tool (last minute)", "waiting", "retrying", "per second", "errors", "p50 ≤", "p99 ≤"), tools),
    )


def _warnings(now: "FleetStatus") -> Iterator[str]:
    if now.held_back:
        yield now.held_back
    if now.lost_calls:
        yield f"{_some(now.lost_calls, 'lost call')} to deal with: toolfleet calls list --status lost"
    for tool in now.tools:
        if tool.paused:
            yield f"{tool.name} was paused by {tool.paused.by} {duration(now.now - tool.paused.at)} ago"
    for worker in now.workers:
        if worker.trouble:
            yield f"{worker.name} can't work: {worker.trouble}"
    for dead in now.dead_workers[:_MOST_DEAD_WORKERS]:
        yield f"{dead.name} died {duration(now.now - dead.died_at)} ago, and lost {_some(dead.lost, 'call')}"


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def ping(
    name: Annotated[
        str | None,
        typer.Argument(envvar="TOOLFLEET_NAME", help="The worker. Without it, any on this host."),
    ] = None,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Check that a worker holds its lease and can work, as a container's health check. Exits 1 if not."""
    host = f"@{socket.gethostname()}"
    running = {worker.name: worker for worker in connect(url, namespace).status().workers}
    # Celery completes a name that has no @.
    wanted = (name, f"celery@{name}")
    if not (found := [each for each in running if (each in wanted if name else each.endswith(host))]):
        print(
            f"toolfleet: no worker {f'named {name!r}' if name else 'on this host'} is running",
            file=sys.stderr,
        )
        raise typer.Exit(Exit.FAILED)
    for each in found:
        if trouble := running[each].trouble:
            print(printable(f"toolfleet: {each} can't work: {trouble}"), file=sys.stderr)
            raise typer.Exit(Exit.FAILED)
    print(printable(", ".join(found)))


def doctor(as_json: Json = False, url: Url = None, namespace: Namespace = None) -> None:
    """Check Redis and the workers, and say what to change. Exits 1 on a problem."""
    import msgspec

    from toolfleet_broker.client.background import wait_for

    findings = wait_for(_examine(connect(url, namespace).aio))
    if as_json:
        print_json(msgspec.to_builtins(findings))
    else:
        console().print(table(("check", "", ""), [(f.check, state(f.level), f.text) for f in findings]))
    raise typer.Exit(Exit.FAILED if any(finding.level == "problem" for finding in findings) else Exit.OK)


async def _examine(fleet: "AsyncFleet") -> "list[Finding]":
    from toolfleet_broker.monitor.health import check_fleet, check_redis

    findings = await check_redis(fleet.ledger)
    runs_scripts = all(finding.level != "problem" for finding in findings if finding.check == "version")
    return findings + (await check_fleet(fleet.ledger) if runs_scripts else [])
