"""Builds an operation's request from a call's arguments, refusing those that would change its meaning."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlencode

import httpx

from toolfleet_registry.errors import InvalidCall, ToolError
from toolfleet_registry.openapi.api_keys import key_places, place_of
from toolfleet_registry.openapi.definitions import Definitions
from toolfleet_registry.openapi.document import BrokenReference, Document, as_dict
from toolfleet_registry.openapi.endpoint import Endpoint, checked_headers, is_header_text
from toolfleet_registry.openapi.media import is_json
from toolfleet_registry.openapi.operations import Operation
from toolfleet_registry.openapi.parameters import HEADER_NAME, PLACEHOLDER
from toolfleet_registry.openapi.signature import Signature
from toolfleet_registry.tools.auth import ToolAuth
from toolfleet_registry.tools.credentials import ToolCredential
from toolfleet_registry.tools.validation import invalid_arguments

_LONGEST_TARGET = 60_000
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")


class Draft(NamedTuple):
    """The parts of a request that come from the arguments."""

    target: str
    headers: dict[str, str]
    cookies: list[str]
    content: bytes | None


class Route:
    """One compiled operation. What `auth` supplies is no argument."""

    def __init__(
        self,
        operation: Operation,
        document: Document,
        definitions: Definitions,
        endpoint: Endpoint,
        auth: ToolAuth | None,
    ) -> None:
        self._method = operation.method
        self._endpoint = endpoint
        self._accept = _accepted(operation, document)
        # Documents tell operations on one path apart by a `#fragment` or by a fixed query.
        path, _, query = operation.path.partition("#")[0].partition("?")
        self._segments = path.split("/")
        if self._segments[0]:
            self._segments.insert(0, "")
        self._query = [
            piece for piece in f"{endpoint.query}&{query}".split("&") if piece and "{" not in piece
        ]
        cookies = endpoint.headers.get("cookie", "").split(";")
        self._fixed = {
            *(("header", name) for name in endpoint.headers),
            *(("query", _key(piece)) for piece in self._query),
            *(("cookie", _key(piece)) for piece in cookies if piece),
        }
        self._key_places = key_places(operation, document, self._fixed)
        if auth and auth.credential and auth.credential.kind == "api_key":
            self._fixed.add(place_of(auth.credential, self._key_places).folded)
        elif auth and auth.scheme == "api_key":  # Its provider may name any of them.
            self._fixed |= {("header", name) for name in (*document.key_names, ToolCredential.header)}
            self._fixed |= {place.folded for place in self._key_places}
        self.signature = Signature(operation, document, definitions, self._fixed)

    def draft(self, arguments: dict[str, Any]) -> Draft:
        """Write the arguments out, or raise `InvalidCall`."""
        signature = self.signature
        places: dict[str, tuple[str, str]] = {}
        headers: dict[str, str] = {}
        query, cookies = list(self._query), []
        for argument, parameter in signature.parameters.items():
            value, location = arguments.get(argument), parameter.location
            if location == "path":
                if value in (None, "", [], {}):
                    raise _refusal(argument, "a part of the path cannot be empty")
                places[parameter.name] = argument, parameter.segment(value)
            elif value is None:
                continue
            elif location == "header":
                if not is_header_text(text := parameter.segment(value)):
                    raise _refusal(argument, "a header takes only printable ASCII")
                headers[parameter.name.lower()] = text.strip()
            elif location == "querystring":
                query += self._unclaimed(argument, "query", parameter.segment(value).split("&"))
            elif location == "query":
                query += self._unclaimed(argument, location, [f"{k}={v}" for k, v in parameter.pairs(value)])
            else:
                pieces = [_cookie(argument, name, text) for name, text in parameter.pairs(value)]
                cookies += self._unclaimed(argument, location, pieces)
        target = "/".join(
            _filled(segment, places) if "{" in segment else segment for segment in self._segments
        )
        if query:
            target += "?" + "&".join(query)
        if len(target) > _LONGEST_TARGET:
            raise InvalidCall(f"invalid arguments: they make a URL of over {_LONGEST_TARGET} characters")
        content = None
        if signature.body and (encoded := signature.body.encode(signature.body_fields(arguments))):
            headers["content-type"], content = encoded
        return Draft(target, headers, cookies, content)

    def request(self, arguments: dict[str, Any], credential: ToolCredential | None) -> httpx.Request:
        """The whole request. What the owner fixed wins over the arguments."""
        endpoint = self._endpoint
        if endpoint.url is None:
            raise ToolError("the document gives no usable server URL, so base_url must be set", retry=False)
        target, own, cookies, content = self.draft(arguments)
        in_header = credential
        if credential and credential.kind == "api_key" and credential.value:
            place, in_header = place_of(credential, self._key_places), None
            if place.location == "header":
                in_header = replace(credential, header=place.name)
            elif place.location == "query":
                field = urlencode({place.name: credential.value.strip()}, quote_via=quote)
                target += f"&{field}" if "?" in target else f"?{field}"
            else:
                cookies += checked_headers({"cookie": f"{place.name}={credential.value}"}).values()
        headers = own | endpoint.headers_for(in_header)
        headers["accept-encoding"] = "gzip"
        if headers.get("accept", "*/*") == "*/*":
            headers["accept"] = self._accept
        if "boundary=" in own.get("content-type", ""):
            headers["content-type"] = own["content-type"]
        # A jar can hold a session that one identity's call opened.
        jar = endpoint.client.cookies if endpoint.client and not credential else None
        request = httpx.Request(
            self._method, endpoint.url + target, headers=headers, cookies=jar, content=content
        )
        if cookies:
            request.headers["cookie"] = "; ".join([*request.headers.get_list("cookie"), *cookies])
        return request

    def _unclaimed(self, argument: str, location: str, pieces: list[str]) -> list[str]:
        """An exploded object chooses its own names, which must not be the owner's."""
        for piece in pieces:
            if (location, _key(piece)) in self._fixed:
                raise _refusal(argument, f"it cannot set {_key(piece)!r}")
        return pieces


def _refusal(argument: str, reason: str) -> InvalidCall:
    return invalid_arguments([([argument], reason)])


def _key(piece: str) -> str:
    return unquote(piece.partition("=")[0]).strip().lower()


def _cookie(argument: str, name: str, text: str) -> str:
    if ";" in text or not (is_header_text(text) and HEADER_NAME.fullmatch(name)):
        raise _refusal(argument, "a cookie needs a plain name, and printable ASCII without ';'")
    return f"{name}={text}"


def _filled(segment: str, places: dict[str, tuple[str, str]]) -> str:
    text = PLACEHOLDER.sub(lambda match: places[match[1]][1], segment)
    # Judged unescaped, since some proxies decode `%2F` before they resolve dots.
    if not text or _DOT_SEGMENT.search(unquote(text)):
        argument = places[PLACEHOLDER.findall(segment)[0]][0]
        raise _refusal(argument, "a part of the path cannot be empty, '.' or '..'")
    return text


def _accepted(operation: Operation, document: Document) -> str:
    """Asks for JSON where a successful reply can be JSON."""
    for status, reply in as_dict(operation.fields.get("responses")).items():
        if str(status).startswith("2"):
            with suppress(BrokenReference):
                for media_type in map(str, as_dict(document.resolve(reply).get("content"))):
                    if is_json(media_type) and is_header_text(media_type) and "*" not in media_type:
                        return f"{media_type}, */*;q=0.1"
    return "*/*"
