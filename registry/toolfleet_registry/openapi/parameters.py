"""An operation's parameters, and how each is written into a request."""

import re
from dataclasses import dataclass
from typing import Any

from toolfleet_registry.openapi import media, styles
from toolfleet_registry.openapi.definitions import Definitions, Schema
from toolfleet_registry.openapi.document import BrokenReference, Document, as_dict, log
from toolfleet_registry.openapi.operations import Operation

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
HEADER_NAME = re.compile(r"[a-zA-Z0-9!#$%&'*+.^_`|~-]+")

# OpenAPI says to ignore the first three. The rest route or frame the request.
_NOT_ARGUMENTS = frozenset(
    {"accept", "content-type", "authorization", "proxy-authorization", "cookie", "host", "accept-encoding"}
    | {"content-length", "transfer-encoding", "connection", "upgrade", "te", "trailer", "expect"}
)
_LOCATIONS = ("path", "query", "querystring", "header", "cookie")


@dataclass(frozen=True, slots=True)
class Parameter:
    """One Parameter Object."""

    name: str
    location: str
    required: bool
    schema: Schema
    style: str
    explode: bool
    escape: styles.Escape
    media_type: str
    """Set where the parameter has `content` in place of a style."""
    encodings: dict[str, Any]

    def segment(self, value: Any) -> str:
        """The text for a path, a header or a whole query string."""
        if isinstance(value, dict) and self.location == "querystring" and self.media_type == media.FORM:
            return media.form_text(value, self.encodings)
        return styles.as_segment(self.name, self._content(value), self.style, self.explode, self.escape)

    def pairs(self, value: Any) -> list[tuple[str, str]]:
        """The names and values for a query or for cookies."""
        return styles.as_pairs(self.name, self._content(value), self.style, self.explode, self.escape)

    def _content(self, value: Any) -> Any:
        if not self.media_type:
            return value
        return styles.to_json(value) if media.is_json(self.media_type) else styles.to_text(value)


def read_parameters(operation: Operation, document: Document, definitions: Definitions) -> list[Parameter]:
    """The parameters that a call can set. The path's placeholders count, declared or not."""
    path, _, query = operation.path.partition("#")[0].partition("?")
    placeholders = PLACEHOLDER.findall(path)
    found = {("path", name): {"name": name, "in": "path"} for name in placeholders}
    for name, _, value in (piece.partition("=") for piece in query.split("&")):
        if PLACEHOLDER.search(value):
            found["query", name] = {"name": name, "in": "query"}
    for node in operation.declared_parameters():
        try:
            declared = document.resolve(node)
        except BrokenReference as error:
            log.warning("%s: a parameter is left out: %s", operation.label, error)
            continue
        name, location = str(declared.get("name", "")), declared.get("in")
        if not name or location not in _LOCATIONS:
            log.warning("%s: the parameter %r is left out: it is in %r", operation.label, name, location)
        elif location == "path" and name not in placeholders:
            log.warning(
                "%s: the parameter %r is left out: the path has no place for it", operation.label, name
            )
        elif location != "header":
            found[location, name] = declared
        elif HEADER_NAME.fullmatch(name) and name.lower() not in _NOT_ARGUMENTS:
            found[location, name.lower()] = declared
    return [_parameter(declared, document, definitions) for declared in found.values()]


def _parameter(declared: dict[str, Any], document: Document, definitions: Definitions) -> Parameter:
    location = declared["in"]
    content = as_dict(declared.get("content"))
    media_type = next(iter(content), "")
    holder = document.resolve(content[media_type]) if content else declared
    # Documents converted from Swagger 2 can leave `type` on the parameter itself.
    schema = definitions.translate(holder.get("schema", holder))
    if isinstance(declared.get("description"), str):
        schema["description"] = declared["description"]
    if declared.get("deprecated") is True:
        schema["deprecated"] = True
    style = str(declared.get("style", "form" if location in ("query", "cookie") else "simple"))
    escape = styles.escape_all
    if location == "header" or (location, style) == ("cookie", "cookie"):
        escape = str
    elif location == "query" and declared.get("allowReserved") is True:
        escape = styles.escape_unreserved
    return Parameter(
        name=str(declared["name"]),
        location=location,
        required=location == "path" or declared.get("required") is True,
        schema=schema,
        style=style,
        explode=declared.get("explode", style in ("form", "cookie")) is True,
        escape=escape,
        media_type=media.essence(media_type),
        encodings=as_dict(holder.get("encoding")),
    )
