"""`AsyncFleet`: what a producer holds. `Fleet` runs this same code on a background loop."""

from collections.abc import Mapping
from typing import Any, Self, Unpack

import msgspec

from toolfleet_broker.client.approvals import AsyncApprovals
from toolfleet_broker.client.batch import AsyncBatch, submit_and_wait
from toolfleet_broker.client.checks import probe
from toolfleet_broker.client.connections import client_for, close_client
from toolfleet_broker.client.submission import BatchOptions, Submission
from toolfleet_broker.client.webhooks import check_webhook
from toolfleet_broker.monitor.fleet_status import take_census
from toolfleet_broker.monitor.statistics import FleetStatus, read_fleet_status
from toolfleet_broker.redis.address import Address
from toolfleet_broker.redis.connection import Link
from toolfleet_broker.settings import Settings
from toolfleet_registry.providers.calls import ToolCall
from toolfleet_registry.providers.schemas import Provider, for_provider
from toolfleet_registry.results import Results


class AsyncFleet:
    """A producer's handle on a fleet. It connects on first use, and needs none of the tools' code."""

    def __init__(self, url: str | None = None, **settings: Any) -> None:
        self.settings = Settings.load(url=url, **settings)
        self.address = Address(self.settings.url, self.settings.connect_timeout)
        self.approvals = AsyncApprovals(self.settings)

    def __repr__(self) -> str:
        return f"<AsyncFleet {self.address} {self.settings.namespace}>"

    @property
    def link(self) -> Link:
        """The running loop's connection."""
        return client_for(self.settings).link

    async def run(self, calls: Any, **options: Unpack[BatchOptions]) -> Results:
        """Submit a batch and wait for its results."""
        return await submit_and_wait(await self.prepare(calls, options))

    async def submit(self, calls: Any, **options: Unpack[BatchOptions]) -> AsyncBatch:
        """Store a batch and return at once. From here on, every call gets a result."""
        batch = await self.prepare(calls, options)
        batch_id, _ = await client_for(self.settings).submitter.submit(batch)
        return self.batch(batch_id)

    def batch(self, id: str) -> AsyncBatch:
        """A handle on a batch that any process submitted."""
        return AsyncBatch(self.settings, id)

    def signature(self, call: Any, *, app: Any = None, **options: Unpack[BatchOptions]) -> Any:
        """One call as a Celery signature, whose result is a dict. `app` defaults to Celery's current app."""
        from toolfleet_broker.celery.signatures import call_signature

        return call_signature(self.settings, call, options, app)

    async def tools(
        self,
        provider: Provider = "openai",
        *,
        identity: str | None = None,
        session_id: str | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> list[dict[str, Any]]:
        """The schemas of what the running workers serve, for the provider's `tools` parameter.

        While no worker runs, every tool that was advertised is listed, bar those behind a `Step`.
        """
        census = await take_census(self.link)
        names = sorted(census.served or census.catalog)
        hidden = {name for name in names if census.catalog[name].conditional}
        if asked := [ToolCall("", name) for name in sorted(hidden & census.served)]:
            context: BatchOptions = {"identity": identity, "session_id": session_id, "state": state}
            hidden -= {
                answer.name for answer in await probe(self.settings, "when", asked, context) if answer.ok
            }
        names = [name for name in names if name not in hidden]
        schemas = await self.link.command("HMGET", f"{self.link.prefix}schemas", *names) if names else []
        return for_provider((msgspec.json.decode(schema) for schema in schemas if schema), provider)

    async def status(self) -> FleetStatus:
        """Workers, queues, pending approvals, and each tool's last minute."""
        return await read_fleet_status(self.link)

    async def forget_tool(self, name: str) -> None:
        """Retire a tool that no worker serves any more: calls to it, waiting ones too, become `invalid`."""
        census = await take_census(self.link)
        if name in census.served or name not in census.catalog:
            raise ValueError(
                f"{name!r} is {'still served by a worker' if name in census.served else 'unknown'}"
            )
        for key in ("catalog", "schemas"):
            await self.link.command("HDEL", self.link.prefix + key, name)

    async def close(self) -> None:
        """Close this loop's connections. Batches go on, and a later call connects again."""
        await close_client(self.settings)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def prepare(self, calls: Any, options: BatchOptions) -> Submission:
        """Check a batch whole, and ask its approver. Nothing is stored yet."""
        batch = Submission(calls, options, self.settings)
        if (then := options.get("then")) is not None:
            from toolfleet_broker.celery.signatures import describe_body

            batch.follow_ups["then"] = describe_body(self.settings, then)
        if (webhook := options.get("webhook")) is not None:
            check_webhook(
                webhook, self.settings.webhook_allow or (await take_census(self.link)).webhook_allow
            )
            batch.follow_ups["webhook"] = {"kind": "webhook", "url": webhook}
        if (approver := options.get("approver")) is not None:
            # A policy that tests the name must see the tool's own, never the stand-in a provider was given.
            await batch.ask(approver, await client_for(self.settings).submitter.stand_ins(batch))
        return batch
