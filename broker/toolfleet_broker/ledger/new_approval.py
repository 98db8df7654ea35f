"""An approval on its way in, as part of a runner's report."""

import os
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from toolfleet_broker.ledger.approval_facets import Facets, call_facet
from toolfleet_broker.ledger.approval_records import Request, encode_terms
from toolfleet_broker.ledger.new_batch import digest, followup_call
from toolfleet_broker.ledger.records import Options, encode
from toolfleet_broker.ledger.wire import Record, Text
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.execution.gate import Grant
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.shown import Review

_SMALL_BYTES = 1024


class NewApproval(Record):
    """Times are in ms."""

    id: str
    request: Text
    arguments: Text
    digest: str
    terms: str
    facets: Facets
    ttl: int
    retention: int
    secrets: Text | None = None
    permission: str | None = None
    """If it may be remembered: what a later call must share with it. See scripts/lib/permissions.lua."""
    grant: Text | None = None
    """Lets the call run, if that permission is granted already. A large call's is stored at once, so that
    approving it takes no more of a Redis that may be full by then."""
    webhook: Text | None = None
    """The call of the follow-up that announces it."""
    reminder: Text | None = None
    """The same for each reminder, which an edit's terms may ask for too."""


def new_approval(
    review: Review, tool: BaseTool, call_id: str, given: bytes, options: Options, settings: Settings
) -> NewApproval:
    """`given` are the call's arguments as they were submitted."""
    id, url, terms = os.urandom(12).hex(), settings.approval_webhook, review.paused.terms
    if options.screened and not review.paused_by_batch:
        terms = replace(terms, editable=False)  # The batch's approver passed these arguments, and no others.
    # A replayed call may have been denied, or have run already, so no permission lets it through.
    if options.session_id is None or options.replay_of:
        terms = replace(terms, remember=False)
    generated = _generated(tool, given, review.arguments)
    request = Request(
        call_id, tool.description, options.identity, options.session_id, review.paused.why, generated
    )
    webhook = {"kind": "webhook", "approval": id, "url": url}
    arguments = encode(review.arguments)
    needs_grant = terms.remember or len(arguments) > _SMALL_BYTES
    return NewApproval(
        id=id,
        request=Text(encode(request)),
        arguments=Text(arguments),
        digest=review.digest,
        terms=encode_terms(terms),
        facets=Facets.of(tool.name, request, review.arguments, terms),
        ttl=ms(terms.expires_in or settings.approval_ttl),
        retention=ms(settings.decision_retention),
        secrets=Text(encode(review.secrets)) if review.secrets else None,
        permission=digest([tool.name, options.identity, options.session_id, terms])
        if terms.remember
        else None,
        grant=Text(encode(Grant.of(review.digest, review.shown))) if needs_grant else None,
        webhook=Text(followup_call(webhook)) if url else None,
        reminder=Text(followup_call(webhook | {"reminder": True})) if url else None,
    )


def pass_facet(tool: BaseTool, identity: str | None, given: bytes, arguments: dict[str, Any]) -> str:
    """By which approvers later find a call that its policy approved. See scripts/lib/passes.lua."""
    return call_facet(tool.name, identity, arguments, _generated(tool, given, arguments))


def _generated(tool: BaseTool, given: bytes, arguments: dict[str, Any]) -> list[str]:
    """The arguments that the call left out, and whose values the tool made up."""
    if not (candidates := _without_stated_default(tool)):
        return []
    named = msgspec.json.decode(given)
    return [name for name in candidates if name in arguments and name not in named]


@lru_cache(maxsize=4096)
def _without_stated_default(tool: BaseTool) -> list[str]:
    """The optional parameters for which the schema states no default."""
    schema = tool.schema()["function"]["parameters"]
    properties, required = schema.get("properties", {}), schema.get("required", ())
    return [
        name
        for name, part in properties.items()
        if name not in required and isinstance(part, dict) and "default" not in part
    ]
