"""Where an API key travels: in the header, query field or cookie that the document names."""

from collections.abc import Container
from typing import Any, NamedTuple

from toolfleet_registry.openapi.document import Document, as_dict, as_list
from toolfleet_registry.openapi.operations import Operation
from toolfleet_registry.openapi.parameters import HEADER_NAME
from toolfleet_registry.tools.credentials import ToolCredential


class KeyPlace(NamedTuple):
    """`location` is "header", "query" or "cookie"."""

    location: str
    name: str

    @property
    def folded(self) -> tuple[str, str]:
        return self.location, self.name.lower()


def key_places(operation: Operation, document: Document, fixed: Container[tuple[str, str]]) -> list[KeyPlace]:
    """Those of the operation's `security`, else of the whole document, but for what the owner has fixed."""
    declared = {name: place for name, node in document.security_schemes.items() if (place := _place(node))}
    security = operation.fields.get("security", document.root.get("security"))
    # Any one requirement is enough, and one key is most likely to meet the shortest.
    requirements = sorted(map(as_dict, as_list(security)), key=len)
    required = [declared[name] for requirement in requirements for name in requirement if name in declared]
    return [place for place in required or declared.values() if place.folded not in fixed]


def place_of(credential: ToolCredential, places: list[KeyPlace]) -> KeyPlace:
    """The place that the credential's `header` names. If that is left at its default, the first."""
    own = KeyPlace("header", credential.header)
    for place in places:
        if place.name.lower() == own.name.lower():
            return place
    return places[0] if places and own.name == ToolCredential.header else own


def _place(scheme: dict[str, Any]) -> KeyPlace | None:
    location, name = str(scheme.get("in")).lower(), scheme.get("name")
    if str(scheme.get("type")).lower() != "apikey" or not (name and isinstance(name, str)):
        return None
    is_legal = location == "query" or (location in ("header", "cookie") and HEADER_NAME.fullmatch(name))
    return KeyPlace(location, name) if is_legal else None
