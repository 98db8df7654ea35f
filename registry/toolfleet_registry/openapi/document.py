"""An OpenAPI document, and the references within it and to the files beside it."""

import logging
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from toolfleet_registry.openapi.parsing import parse_file, parse_text

Spec = Mapping[str, Any] | str | os.PathLike[str]

log = logging.getLogger("toolfleet.openapi")

_REMOTE = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")


class BrokenReference(ValueError):
    """A `$ref` that leads nowhere, or where it may not go."""


def as_dict(node: Any) -> dict[Any, Any]:
    """Documents put nulls and stray values where an object belongs. Those read as empty."""
    return node if isinstance(node, dict) else {}


def as_list(node: Any) -> list[Any]:
    """As `as_dict`, where a list belongs."""
    return node if isinstance(node, list) else []


class Document:
    """The parsed document. It is never changed, and sibling files are read when first needed."""

    def __init__(self, spec: Spec) -> None:
        self._path: Path | None = None
        if isinstance(spec, Mapping):
            root = dict(spec)
        elif isinstance(spec, str) and re.search(r"\n|: |^\W*\{|^$", spec):
            root = parse_text(spec.removeprefix("\ufeff"))
        elif isinstance(spec, str) and spec.startswith(("http://", "https://")):
            raise ValueError("an OpenAPI document is not fetched from a URL: download it and give its path")
        elif isinstance(spec, str | os.PathLike):
            self._path = Path(spec).absolute()
            root = parse_file(self._path)
        else:
            raise TypeError(f"spec must be a dict, JSON or YAML text, or a path, not {type(spec).__name__}")
        self.root = _checked(root, str(self._path or "the document"))
        self._files: dict[str, Any] = {"": self.root}

    def lookup(self, reference: str) -> Any:
        """What one reference points at."""
        file, _, fragment = reference.partition("#")
        pointer = unquote(fragment)
        if file in self._identified:
            node = self._identified[file]
        elif _REMOTE.match(file):
            raise BrokenReference(f"{reference} is remote, and remote references are not fetched")
        else:
            node = self._file(file)
        try:
            if pointer and not pointer.startswith("/"):
                return next(
                    n for n in _objects(node) if pointer in (n.get("$anchor"), n.get("$dynamicAnchor"))
                )
            for step in pointer.split("/")[1:]:
                step = step.replace("~1", "/").replace("~0", "~")
                # A caller's own YAML parser may have made a number of a key.
                node = node[step] if isinstance(node, dict) and step in node else node[int(step)]
        except (LookupError, ValueError, TypeError, StopIteration):
            raise BrokenReference(f"{reference} points at nothing") from None
        return node

    def resolve(self, node: Any) -> dict[Any, Any]:
        """An object with its references followed. Fields beside a `$ref` win."""
        node, seen = as_dict(node), set()
        while isinstance(reference := node.get("$ref"), str):
            if reference in seen:
                raise BrokenReference(f"{reference} points at itself")
            seen.add(reference)
            node = as_dict(self.lookup(reference)) | {k: v for k, v in node.items() if k != "$ref"}
        return dict(node)

    @cached_property
    def key_names(self) -> frozenset[str]:
        """The lower-case names under which the document says that API keys travel."""
        return frozenset(str(s["name"]).lower() for s in self.security_schemes.values() if "name" in s)

    @cached_property
    def security_schemes(self) -> dict[str, dict[str, Any]]:
        """By name, without those behind a broken reference."""
        schemes = {}
        for name, node in as_dict(as_dict(self.root.get("components")).get("securitySchemes")).items():
            with suppress(BrokenReference):
                schemes[name] = self.resolve(node)
        return schemes

    @cached_property
    def _identified(self) -> dict[str, Any]:
        schemas = as_dict(as_dict(self.root.get("components")).get("schemas")).values()
        return {str(s["$id"]): s for s in map(as_dict, schemas) if s.get("$id")}

    def _file(self, name: str) -> Any:
        if name not in self._files:
            self._files[name] = self._read_sibling(name)
        return self._files[name]

    def _read_sibling(self, name: str) -> Any:
        if self._path is None:
            raise BrokenReference(f"{name} is another file, so the document must be given as a path")
        try:
            path = (self._path.parent / unquote(name)).resolve()
            if path == self._path.resolve():
                return self.root
            # Else someone else's document could put any local file in front of the model.
            if not path.is_relative_to(self._path.parent.resolve()):
                raise ValueError("it is outside the document's folder")
            content = parse_file(path)
        except (OSError, ValueError) as error:
            raise BrokenReference(f"{name} cannot be read: {error}") from None
        # From here on, every reference reads as if the main document held it.
        for node in _objects(content):
            if isinstance(reference := node.get("$ref"), str) and not _REMOTE.match(reference):
                file, _, fragment = reference.partition("#")
                target = posixpath.join(posixpath.dirname(name), file) if file else name
                node["$ref"] = f"{posixpath.normpath(target)}#{fragment}"
        return content


def _objects(root: Any) -> Iterator[dict[Any, Any]]:
    """Each object once, though YAML aliases may repeat it."""
    pending, seen = [root], set()
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list) and id(node) not in seen:
            seen.add(id(node))
            pending.extend(node.values() if isinstance(node, dict) else node)
            if isinstance(node, dict):
                yield node


def _checked(root: Any, label: str) -> dict[str, Any]:
    root = as_dict(root)
    if "swagger" in root:
        raise ValueError(
            f"{label} is Swagger {root['swagger']}, which is not supported: convert it to OpenAPI 3"
        )
    if "openapi" not in root and "paths" not in root:
        raise ValueError(f"{label} is not an OpenAPI document: it has no `openapi` field and no `paths`")
    if str(root.get("openapi", 3)).partition(".")[0] != "3":
        raise ValueError(f"{label} is OpenAPI {root['openapi']}; versions 3.0, 3.1 and 3.2 are supported")
    if not isinstance(root.get("paths"), dict | None):
        raise ValueError(f"{label}: `paths` must be an object")
    return dict(root)
