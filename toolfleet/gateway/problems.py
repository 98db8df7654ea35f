"""Errors as RFC 9457 problem documents."""

import json
import logging
from http import HTTPStatus
from typing import Annotated

import msgspec
from starlette.responses import Response

from toolfleet_broker import errors
from toolfleet_broker.client.approval import ApprovalConflict

MEDIA_TYPE = "application/problem+json"

log = logging.getLogger("toolfleet.gateway")

# The first match wins, and several of these are a ValueError too.
_STATUSES: tuple[tuple[tuple[type[Exception], ...], int], ...] = (
    ((errors.ApprovalForbidden,), 403),
    ((errors.BatchNotFound, errors.CallNotFound, errors.ApprovalNotFound, errors.PermissionNotFound), 404),
    ((ApprovalConflict, errors.CallConflict, errors.KeyConflict, errors.BatchUnfinished), 409),
    ((errors.BatchTooLarge,), 413),
    ((errors.FleetFull,), 429),
    ((errors.FleetUnavailable, errors.FormatTooNew), 503),
    ((ValueError,), 422),
)
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


class Refusal(Exception):
    """The gateway's own reason not to serve a request."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class FieldProblem(msgspec.Struct):
    """What is wrong with one argument."""

    path: list[str | int]
    message: str


class Problem(msgspec.Struct, omit_defaults=True):
    """An error, as RFC 9457 lays it out."""

    type: str
    title: str
    status: int
    detail: Annotated[str, msgspec.Meta(description="What happened, and what to do.")]
    errors: Annotated[list[FieldProblem], msgspec.Meta(description="Only for a refused edit.")] = []

    @classmethod
    def of(cls, error: Exception) -> "Problem":
        """An error that nobody foresaw is logged, and its text stays out of the answer."""
        known = (status for kinds, status in _STATUSES if isinstance(error, kinds))
        status = error.status if isinstance(error, Refusal) else next(known, 500)
        detail = str(error)[:2000]
        if status == 500:
            log.error("a request failed", exc_info=error)
            detail = "the gateway failed; its log has the cause"
        fields = error.fields if isinstance(error, errors.InvalidEdit) else []
        wrong = [FieldProblem(path, message) for path, message in fields]
        return cls("about:blank", HTTPStatus(status).phrase, status, detail, wrong)

    def encode(self) -> bytes:
        # The detail may quote a lone surrogate, which msgspec would refuse to write.
        return json.dumps(msgspec.to_builtins(self)).encode()

    def response(self) -> Response:
        headers = {"x-content-type-options": "nosniff", **_HEADERS.get(self.status, {})}
        return Response(self.encode(), self.status, headers, MEDIA_TYPE)


def out_of_reach(error: Exception) -> Refusal:
    """For a caller who is not known yet, and so must not learn Redis's address."""
    log.warning("%s", error)
    return Refusal(503, "the gateway can't reach Redis; try again later")
