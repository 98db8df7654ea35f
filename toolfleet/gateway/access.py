"""Decides who a request is from, and whether it may go on."""

from collections.abc import Collection, Mapping

from toolfleet.gateway.problems import Refusal, out_of_reach
from toolfleet_broker.client.tokens import Scope, Token, Tokens, name_in
from toolfleet_broker.coalescing import Coalescer
from toolfleet_broker.errors import FleetUnavailable

Headers = Mapping[bytes, bytes]

_MOST_IN_A_LOOKUP = 1000


def unknown_token() -> Refusal:
    return Refusal(401, "the token is unknown or was revoked")


def bearer(headers: Headers) -> str:
    """The secret that the request presents."""
    scheme, _, secret = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    if scheme.lower() != "bearer":
        raise Refusal(401, "send `Authorization: Bearer TOKEN`; `toolfleet token create` makes a token")
    return secret.strip()


def has_any(token: Token, scopes: Collection[Scope]) -> bool:
    return any(scope in scopes for scope in token.scopes)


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
        self._lookups = Coalescer(self._verify)

    async def admit(self, headers: Headers, scopes: Collection[Scope]) -> Token:
        if _is_cross_site(headers):
            raise Refusal(403, "requests from another site's pages are not accepted")
        if name_in(secret := bearer(headers)) is None:
            raise unknown_token()
        try:
            token = await self._lookups.ask(secret, share=1 / _MOST_IN_A_LOOKUP)
        except FleetUnavailable as error:
            raise out_of_reach(error) from None
        if token is None:
            raise unknown_token()
        if not has_any(token, scopes):
            wanted, has = " or ".join(scopes), " and ".join(token.scopes)
            raise Refusal(403, f"this needs a token with the scope {wanted}, not {has}")
        return token

    async def _verify(self, secrets: list[str]) -> list[Token | None]:
        valid = await self._tokens.verify(set(secrets))
        return [valid.get(secret) for secret in secrets]
