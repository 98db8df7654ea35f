"""Decides who a request is from, and whether it may go on."""

import asyncio
from collections.abc import Collection, Mapping

from toolfleet.gateway.problems import Refusal, out_of_reach
from toolfleet_broker.client.tokens import Scope, Token, Tokens, name_in
from toolfleet_broker.errors import FleetUnavailable

Headers = Mapping[bytes, bytes]


def unknown_token() -> Refusal:
    return Refusal(401, "the token is unknown or was revoked")


def bearer(headers: Headers) -> str:
    """The secret that the request presents."""
    scheme, _, secret = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    if scheme.lower() != "bearer":
        raise Refusal(401, "send `Authorization: Bearer TOKEN`; `toolfleet token create` makes a token")
    return secret.strip()


def _is_cross_site(headers: Headers) -> bool:
    # Sec-Fetch-Site survives a proxy that rewrites Host, but browsers omit it over remote plain HTTP.
    if (site := headers.get(b"sec-fetch-site")) is not None:
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


class Access:
    """Caches nothing, so a revocation applies to the very next request on every replica.

    Requests that arrive together share one look-up.
    """

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._asking: list[tuple[str, asyncio.Future[Token]]] = []
        self._asker: asyncio.Task[None] | None = None

    async def admit(self, headers: Headers, scopes: Collection[Scope]) -> Token:
        if _is_cross_site(headers):
            raise Refusal(403, "requests from another site's pages are not accepted")
        if name_in(secret := bearer(headers)) is None:
            raise unknown_token()
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Token] = loop.create_future()
        self._asking.append((secret, answer))
        if self._asker is None or self._asker.done():
            self._asker = loop.create_task(self._ask())
        token = await answer
        if token.scope not in scopes:
            raise Refusal(403, f"this needs a token with the scope {' or '.join(scopes)}, not {token.scope}")
        return token

    async def _ask(self) -> None:
        while self._asking:
            asked, self._asking = self._asking, []
            valid: dict[str, Token] = {}
            failure: Exception | None = None
            try:
                valid = await self._tokens.verify({secret for secret, _ in asked})
            except Exception as error:
                failure = out_of_reach(error) if isinstance(error, FleetUnavailable) else error
            for secret, answer in asked:
                if answer.done():
                    continue
                if secret in valid:
                    answer.set_result(valid[secret])
                else:
                    answer.set_exception(failure or unknown_token())
