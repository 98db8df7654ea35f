"""Has edited arguments judged by a worker, and holds them to the approval's terms."""

import re
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from toolfleet_broker.client.checks import check
from toolfleet_broker.client.connections import client_for
from toolfleet_broker.client.misreadings import misread
from toolfleet_broker.client.options import BatchOptions
from toolfleet_broker.client.reader import Reader
from toolfleet_broker.errors import FleetUnavailable, InvalidEdit
from toolfleet_broker.ledger.approval_facets import Facets
from toolfleet_broker.ledger.approval_records import StoredApproval, encode_terms
from toolfleet_broker.ledger.approvals import Edit
from toolfleet_broker.ledger.records import encode
from toolfleet_broker.ledger.wire import Text
from toolfleet_broker.settings import Settings, ms
from toolfleet_registry.errors import InvalidCall
from toolfleet_registry.execution.gate import Grant
from toolfleet_registry.providers.calls import ToolCall, encode_arguments
from toolfleet_registry.tools.shown import MASK, Path, Review, replace_at, values_at
from toolfleet_registry.tools.verdicts import Paused

MAX_EDITS = 20
_PROBLEM = re.compile(r"(?:^invalid arguments: |; )([^\s:;]+): (.*?)(?=; [^\s:;]+: |$)", re.DOTALL)


class Proposal(NamedTuple):
    """Arguments that a decider gave, as the tool reads them."""

    review: Review
    given: str

    def changed(self, stored: StoredApproval) -> list[str]:
        return _changed(stored.current().arguments, self.review.arguments)

    def as_edit(self, stored: StoredApproval) -> Edit:
        """An edit never loosens the terms, so the old ones hold along with its own."""
        review, old = self.review, stored.read_terms()
        if old.editable is not True:
            _refuse_fixed(self.changed(stored), old.editable or ())
        if stored.edits >= MAX_EDITS:
            raise InvalidEdit(f"the edit was refused: the call has been edited {MAX_EDITS} times already")
        request = stored.read_request()
        paused = Paused(request.why, old) & review.paused
        terms = paused.terms
        return Edit(
            request=Text(encode(replace(request, why=paused.why))),
            arguments=Text(encode(review.arguments)),
            secrets=Text(encode(list(dict.fromkeys([*stored.read_secrets(), *review.secrets])))),
            grant=Text(encode(Grant.of(review.digest, review.shown, self.given))),
            terms=encode_terms(terms),
            facets=Facets.of(stored.tool, request, review.arguments, terms),
            ttl=ms(terms.expires_in) if terms.expires_in else None,
        )


async def propose(settings: Settings, stored: StoredApproval, arguments: Any) -> Proposal | None:
    """What a worker that has the tool makes of the arguments. None if they are what would run anyway."""
    try:
        encoded = encode_arguments(arguments, settings.max_argument_bytes, settings.max_argument_depth)
    except InvalidCall as error:
        raise InvalidEdit(f"the edit was refused: {error}") from None
    current, given = stored.current(), msgspec.json.decode(encoded)
    # An editor who has not asked for the secrets sends their masks back.
    masks = [path for path, value in values_at(given, current.secrets).items() if value == MASK]
    if masks:
        given = replace_at(given, values_at(current.arguments, masks))
        encoded = encode(given)
    if not _changed(current.arguments, given):
        return None
    proposal = Proposal(await _judge(settings, stored, encoded), encoded.decode())
    if MASK in proposal.review.shown.secret_values().values():
        raise InvalidEdit(
            "the edit was refused: it has a mask where a secret belongs; give the secret's value"
        )
    _refuse_misread(list(misread(current.arguments, given, proposal.review.arguments)), proposal.review)
    return proposal if proposal.changed(stored) else None


async def _judge(settings: Settings, stored: StoredApproval, encoded: bytes) -> Review:
    reader = Reader(client_for(settings).ledger, stored.batch)
    await reader.read_page()
    batch = reader.head.options
    context: BatchOptions = {"identity": batch.identity, "session_id": batch.session_id, "state": batch.state}
    call = ToolCall(stored.read_request().call_id, stored.tool, encoded)
    (answer,) = await check(settings, "edit", [call], context)
    if answer.ok:
        return msgspec.convert(answer.value, Review)
    if answer.status == "cancelled":
        raise FleetUnavailable(
            f"no worker with {stored.tool!r} answered to check the edit; it is still pending"
        )
    problem = answer.content.removeprefix("Error: ")
    fields = [
        ([int(part) if part.isdecimal() else part for part in path.split(".")], message)
        for path, message in (_PROBLEM.findall(problem) if answer.status == "invalid" else ())
    ]
    raise InvalidEdit(f"the edit was refused: {problem}", fields)


def _changed(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    def spelled(arguments: dict[str, Any], name: str) -> bytes | None:
        # Python's own equality takes True for 1.
        return msgspec.json.encode(arguments[name], order="sorted") if name in arguments else None

    return [name for name in old | new if spelled(old, name) != spelled(new, name)]


def _refuse_misread(paths: list[Path], review: Review) -> None:
    if not paths:
        return
    read = values_at(review.shown.masked(), paths)
    faults = [(list(path), f"the tool would read it as {read.get(path, MASK)!r:.80}") for path in paths]
    named = "; ".join(f"{'.'.join(map(str, path))}: {fault}" for path, fault in faults[:10])
    raise InvalidEdit(
        f"the edit was refused: {named}. Give what the call gave, or a value that is read unchanged", faults
    )


def _refuse_fixed(changed: list[str], editable: tuple[str, ...]) -> None:
    if fixed := [name for name in changed if name not in editable]:
        allowed = f"only {', '.join(editable)} may" if editable else "this call's arguments may not"
        raise InvalidEdit(
            f"the edit was refused: it changes {', '.join(fixed)}, and {allowed} be edited",
            [([name], "may not be edited") for name in fixed],
        )
