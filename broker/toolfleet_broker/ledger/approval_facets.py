"""The facets by which approvals are found. scripts/lib/approval_index.lua keeps a sorted set for each.

Those made here are digests, apart from the roles. Lua adds `batch`, `owner`, `status`, `by` and `permission`.
"""

from typing import Any

import msgspec

from toolfleet_broker.ledger.approval_records import Request
from toolfleet_broker.ledger.labels import name_digest
from toolfleet_broker.ledger.new_batch import digest
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.wire import Record
from toolfleet_registry.tools.digests import digest_by_value
from toolfleet_registry.tools.verdicts import ApprovalTerms


class Facets(Record):
    roles: str
    """The groups of roles that the terms ask for, as JSON."""
    call: str
    """Equal for requests of one tool, identity and arguments."""
    identity: str | None = None
    session: str | None = None
    requester: str | None = None
    """See `requester_facet`. Only where the terms ask for both the requester and roles."""

    @classmethod
    def of(cls, tool: str, request: Request, arguments: dict[str, Any], terms: ApprovalTerms) -> "Facets":
        asked = {name: value for name, value in arguments.items() if name not in request.generated}
        roles, confirms = encode(terms.roles).decode(), request.identity if terms.requester else None
        return cls(
            roles=roles,
            call=digest([tool, request.identity, digest_by_value(asked)]),
            identity=None if request.identity is None else name_digest(request.identity),
            session=None if request.session_id is None else name_digest(request.session_id),
            requester=requester_facet(confirms, roles) if confirms and terms.roles else None,
        )


def requester_facet(name: str, roles: str) -> str:
    """Finds the approvals that this person must confirm, among those that need these roles of others."""
    return digest([name, roles])


read_roles = msgspec.json.Decoder(tuple[tuple[str, ...], ...]).decode
