"""What follows a batch or an approval: a chord's body, a Celery task's result, a webhook.

Each is a call to this internal tool, so the ledger retries it and recovers it like any other.
"""

import copy
import time
from datetime import UTC, datetime
from typing import Any

import msgspec
from celery import signature
from celery.app.task import Context
from kombu.utils.json import loads

from toolfleet_broker.celery.app_settings import Home, app_at
from toolfleet_broker.celery.transport import holding_back
from toolfleet_broker.client.approvals import AsyncApprovals
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.reader import Reader
from toolfleet_broker.client.webhooks import check_webhook, signed_headers, signing_key
from toolfleet_broker.errors import ApprovalNotFound, BatchNotFound
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.runners import Parent
from toolfleet_broker.settings import Settings
from toolfleet_registry.context import RunContext
from toolfleet_registry.errors import ToolError
from toolfleet_registry.execution.threads import run_in_thread
from toolfleet_registry.results import Results
from toolfleet_registry.tools.base import BaseTool
from toolfleet_worker.celery.stock_chord import Completer

WEBHOOK_WAITS = (1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600)
WEBHOOK_SECONDS = 15


class Errand(BaseTool):
    def __init__(self, settings: Settings) -> None:
        super().__init__("follow-up", timeout=120, retries=1500, idempotent=True)  # A day of back-offs.
        self._settings = settings
        self._parent: Parent | None = None
        self._http: list[Any] = []
        """The one client that all copies of this tool share, once it is made."""
        self._completer = Completer()
        if settings.webhook_allow or settings.approval_webhook:
            signing_key(settings.webhook_secret)

    def following(self, parent: Parent | None) -> "Errand":
        """This tool, for a follow-up of that batch."""
        bound = copy.copy(self)
        bound._parent = parent
        return bound

    def validate(self, encoded: bytes) -> dict[str, Any]:
        return msgspec.json.decode(encoded, type=dict[str, Any])

    async def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> None:
        try:
            if self._parent is None:
                approval = await AsyncApprovals(self._settings).get(arguments["approval"])
                await self._post(ctx, arguments["url"], "approval.requested", approval.to_dict())
                return
            results = await self._read_results(self._parent)
        except (ApprovalNotFound, BatchNotFound) as error:
            raise ToolError(str(error), retry=False) from None
        if arguments["kind"] == "webhook":
            data = {
                "id": results.batch_id,
                "done": True,
                "results": results.to_dicts(),
                "state": results.state,
            }
            await self._post(ctx, arguments["url"], "batch.finished", data)
        else:
            await self._continue(ctx, arguments, results)

    async def _read_results(self, parent: Parent) -> Results:
        if parent.results:
            return parent.results.read_head(parent.id).results(parent.results.results())
        reader = Reader(client_for(self._settings).ledger, parent.id)
        settled = await reader.read()
        return reader.head.results(settled)

    async def aclose(self) -> None:
        for client in self._http:
            await client.aclose()

    async def _continue(self, ctx: RunContext, errand: dict[str, Any], batch: Results) -> None:
        """Send the signatures that wait for these results, then complete the Celery task if there is one."""
        home, results = msgspec.convert(errand["home"], Home), batch.to_dicts()
        app, value = app_at(self._settings, home), results[0] if errand.get("single") else results
        request = Context(loads(errand["request"])) if errand["kind"] == "task" else None
        if request is None or request.chain or request.callbacks:
            messages = await run_in_thread(_messages, app, errand, request, value)
            ledger = client_for(self._settings).ledger
            await ledger.messages.publish(batch.batch_id, ctx.batch_id, home.broker.get("db"), messages)
        if request is not None:
            await self._completer.complete(app.backend, request, value)

    async def _post(self, ctx: RunContext, url: str, kind: str, data: dict[str, Any]) -> None:
        import httpx

        try:
            if url != self._settings.approval_webhook or kind != "approval.requested":
                check_webhook(url, self._settings.webhook_allow)
        except ValueError as error:
            raise ToolError(str(error), retry=False) from None
        if not self._http:
            self._http.append(httpx.AsyncClient(timeout=WEBHOOK_SECONDS))
        body = encode({"type": kind, "timestamp": datetime.now(UTC), "data": data})
        headers = signed_headers(
            signing_key(self._settings.webhook_secret), f"msg_{ctx.batch_id}", int(time.time()), body
        )
        try:
            # Streamed, so that the reply's body is never read. Redirects are not followed.
            async with self._http[0].stream("POST", url, content=body, headers=headers) as reply:
                failure = None if reply.is_success else f"HTTP {reply.status_code}"
        except httpx.HTTPError as error:
            failure = type(error).__name__
        if failure:
            again = ctx.attempt <= len(WEBHOOK_WAITS) and failure != "HTTP 410"
            raise ToolError(
                f"the webhook failed: {failure}", again, WEBHOOK_WAITS[ctx.attempt - 1] if again else None
            )


def _messages(app: Any, errand: dict[str, Any], request: Any, value: Any) -> list[tuple[str, str]]:
    with holding_back() as messages:
        if request is None:
            signature(loads(errand["signature"]), app=app).apply_async((value,), serializer="json")
            return messages
        lineage = {"parent_id": request.id, "root_id": request.root_id, "serializer": "json"}
        for callback in request.callbacks or ():
            signature(callback, app=app).apply_async((value,), **lineage)
        if request.chain:
            signature(request.chain[-1], app=app).apply_async((value,), chain=request.chain[:-1], **lineage)
    return messages
