"""Finds a document's operations and names them."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from toolfleet_registry.openapi.document import BrokenReference, Document, as_dict, as_list, log
from toolfleet_registry.providers.schemas import unknown_tool

_METHODS = frozenset({"get", "put", "post", "delete", "options", "head", "patch", "trace", "query"})
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Operation:
    """One method on one path, as the document wrote it."""

    method: str
    path: str
    fields: dict[str, Any]
    path_item: dict[str, Any]

    @property
    def label(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def id(self) -> str:
        """The `operationId`, else a name from the method and the path."""
        return str(self.fields.get("operationId") or _legal(f"{self.method.lower()} {self.path}"))

    @property
    def description(self) -> str:
        for source in (self.fields, self.path_item):
            texts = [str(source[key]).strip() for key in ("summary", "description") if source.get(key)]
            if texts:
                return "\n\n".join(dict.fromkeys(texts))
        return self.label

    def declared_parameters(self) -> list[Any]:
        """The path's parameters, then the operation's own, which override them."""
        return as_list(self.path_item.get("parameters")) + as_list(self.fields.get("parameters"))


def named_operations(document: Document, allowed: Iterable[str] | None) -> dict[str, Operation]:
    """The allowed operations by tool name. A name depends neither on their order nor on `allowed`."""
    operations = list(_find(document))
    plain = [_legal(operation.id) for operation in operations]
    ids, names = Counter(operation.id for operation in operations), Counter(plain)
    named = {}
    for operation, name in zip(operations, plain, strict=True):
        owns_name = names[name] == 1 or (name == operation.id and ids[name] == 1)
        if not (owns_name and 0 < len(name) <= _LONGEST_NAME):
            name = f"{name[: _LONGEST_NAME - 9] or operation.method.lower()}_{short_hash(operation.label)}"
        named[name] = operation
    if allowed is None:
        return named
    if isinstance(allowed, str):
        raise TypeError("operations must be a list of operation ids, not one string")
    wanted = set(allowed)
    if unknown := sorted(wanted - named.keys() - ids.keys()):
        raise ValueError(f"operations: {unknown_tool(unknown[0], named)}")
    return {name: operation for name, operation in named.items() if {name, operation.id} & wanted}


def short_hash(text: str) -> str:
    """Tells apart names that would otherwise be equal."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _legal(name: str) -> str:
    return "_".join(re.findall(r"[a-zA-Z0-9_-]+", name))


def _find(document: Document) -> Iterator[Operation]:
    for path, node in as_dict(document.root.get("paths")).items():
        if str(path).startswith("x-"):
            continue
        try:
            item = document.resolve(node)
        except BrokenReference as error:
            log.warning("%s is left out: %s", path, error)
            continue
        methods = {key: fields for key, fields in item.items() if str(key).lower() in _METHODS}
        for key, fields in (methods | as_dict(item.get("additionalOperations"))).items():
            method = str(key).upper()
            try:
                if not (isinstance(fields, dict) and re.fullmatch(r"[A-Z_-]+", method)):
                    raise ValueError("it is not an operation")
                yield Operation(method, str(path), document.resolve(fields), item)
            except ValueError as error:
                log.warning("%s %s is left out: %s", method, path, error)
