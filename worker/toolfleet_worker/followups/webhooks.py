"""Posts webhooks, and says when one that failed is to be tried again."""

import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from toolfleet_broker.client.approvals import AsyncApprovals
from toolfleet_broker.client.events import select_types
from toolfleet_broker.client.webhooks import check_webhook, signed_headers, signing_key
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.settings import DAY, Settings
from toolfleet_registry.context import RunContext
from toolfleet_registry.errors import ToolError
from toolfleet_worker.followups.finished import FinishedBatch

if TYPE_CHECKING:
    import httpx

WAITS = (1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600)
"""Seconds before each further try."""
REPLY_SECONDS = 15
_GONE = 410


class Notification(NamedTuple):
    id: str
    type: str
    at: float
    """When it happened, in epoch seconds."""
    data: dict[str, Any]


class Webhooks:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        if settings.webhook_allow or settings.approval_webhook or settings.event_webhook:
            signing_key(settings.webhook_secret)
        select_types(settings.event_webhook_types or None)

    async def post_batch(self, ctx: RunContext, url: str, batch: FinishedBatch) -> None:
        self._check(url)
        options = batch.head.options
        data = {
            "id": batch.head.id,
            "done": True,
            "identity": options.identity,
            "session_id": options.session_id,
            "key": options.key,
            "results": batch.results.to_dicts(),
            "state": batch.results.state,
        }
        await self.post(
            url, Notification(ctx.batch_id, "batch.finished", batch.finished_at, data), ctx.attempt
        )

    async def post_approval(self, ctx: RunContext, url: str, approval_id: str, is_reminder: bool) -> None:
        if url != self._settings.approval_webhook:
            self._check(url)
        approval = await AsyncApprovals(self._settings).get(approval_id)
        kind, at = "approval.requested", approval.requested_at
        if is_reminder:
            if approval.status != "pending":
                return
            kind, at = "approval.reminded", int(ctx.batch_id.rpartition("-")[2]) / 1000
        await self.post(url, Notification(ctx.batch_id, kind, at, approval.to_dict()), ctx.attempt)

    def _check(self, url: str) -> None:
        try:
            check_webhook(url, self._settings.webhook_allow)
        except ValueError as error:
            raise ToolError(str(error), retry=False) from None

    @cached_property
    def _http(self) -> "httpx.AsyncClient":
        import httpx  # Slow to import, and most workers post nothing.

        return httpx.AsyncClient(timeout=REPLY_SECONDS)

    async def post(self, url: str, event: Notification, attempt: int) -> None:
        """One try. The `ToolError` of a failed one says when to make the next."""
        import httpx

        happened = datetime.fromtimestamp(event.at, UTC)
        body = encode({"type": event.type, "timestamp": happened, "data": event.data})
        key = signing_key(self._settings.webhook_secret)
        headers = signed_headers(key, f"msg_{event.id}", int(time.time()), body)
        try:
            # Streamed, so that the reply's body is never read. Redirects are not followed.
            async with self._http.stream("POST", url, content=body, headers=headers) as reply:
                pass
        except httpx.HTTPError as error:
            raise _failure(type(error).__name__, attempt) from None
        if reply.status_code == _GONE:
            raise ToolError(f"the webhook failed: HTTP {_GONE}", retry=False)
        if not reply.is_success:
            raise _failure(
                f"HTTP {reply.status_code}", attempt, retry_after(reply.headers.get("retry-after", ""))
            )

    async def aclose(self) -> None:
        if "_http" in vars(self):
            await self._http.aclose()


def _failure(cause: str, attempt: int, asked_wait: float = 0) -> ToolError:
    if attempt > len(WAITS):
        return ToolError(f"the webhook failed: {cause}", retry=False)
    return ToolError(f"the webhook failed: {cause}", retry_after=max(WAITS[attempt - 1], asked_wait))


def retry_after(header: str) -> float:
    """The seconds that a `Retry-After` asks for, up to a day. 0 if it can't be read."""
    try:
        seconds = (
            float(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), DAY)
