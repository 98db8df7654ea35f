"""Checks a batch's `then` and `webhook`, and makes the follow-ups to store with it."""

from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.options import BatchOptions
from toolfleet_broker.client.webhooks import check_webhook
from toolfleet_broker.ledger.followups import Followup, Webhook
from toolfleet_broker.monitor.fleet_status import read_overview
from toolfleet_broker.settings import Settings


async def followups_of(settings: Settings, options: BatchOptions) -> dict[str, Followup]:
    followups: dict[str, Followup] = {}
    if (then := options.get("then")) is not None:
        from toolfleet_broker.celery.signatures import body_followup  # Celery is slow to import.

        followups["then"] = await body_followup(settings, then)
    if (url := options.get("webhook")) is not None:
        ledger = client_for(settings).ledger
        check_webhook(url, settings.webhook_allow or (await read_overview(ledger)).webhook_allow)
        followups["webhook"] = Webhook(url)
    return followups
