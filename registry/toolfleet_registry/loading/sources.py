"""An entry of `sources`: a Python module, an OpenAPI document or an MCP server."""

from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any

from toolfleet_registry.loading.document import Value
from toolfleet_registry.loading.python import load_python, nearest
from toolfleet_registry.loading.settings import READERS, read_settings
from toolfleet_registry.masking import secrets_in
from toolfleet_registry.mcp import mcp_server
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.registry import Registry

_COMMON = ("prefix", "only", "except", *READERS)
_OPTIONS: dict[str, dict[str, Callable[[Value], Any]]] = {
    "python": {},
    "openapi": {"base_url": Value.text, "headers": Value.texts},
    "mcp": {
        "env": Value.texts,
        "cwd": Value.text,
        "headers": Value.texts,
        "list_headers": Value.texts,
        "secrets": lambda value: [item.text() for item in value.items()],
        "isolate": Value.flag,
        "max_sessions": Value.count,
        "idle_timeout": Value.seconds,
        "connect_timeout": Value.seconds,
    },
}


def matching(patterns: Iterable[tuple[str, Value]], names: Collection[str]) -> set[str]:
    """The names that any pattern matches. A pattern that matches none is a typo."""
    matched = set()
    for pattern, where in patterns:
        found = {name for name in names if name == pattern or fnmatchcase(name, pattern)}
        if not found:
            raise where.error(f"{pattern!r} matches no tool{nearest(pattern, list(names))}")
        matched |= found
    return matched


def read_patterns(value: Value | None) -> list[tuple[str, Value]]:
    return [(item.text(), item) for item in value.items()] if value else []


class Source:
    """Checked when made, so that a mistake anywhere in the file is found before a server starts."""

    lifespan: Callable[[], Any] | None = None

    def __init__(self, entry: Value) -> None:
        every_key = dict.fromkeys([*_OPTIONS, *_COMMON, *(key for keys in _OPTIONS.values() for key in keys)])
        kinds = [key for key in entry.mapping(every_key) if key in _OPTIONS]
        if len(kinds) != 1:
            raise entry.error("each source needs exactly one of python, openapi and mcp, after its own `-`")
        self._kind = kind = kinds[0]
        fields = entry.mapping((kind, *_COMMON, *_OPTIONS[kind]))
        self.where = fields[kind]
        self._target = self.where.words() if kind == "mcp" else [self.where.text()]
        self._options = {key: read(fields[key]) for key, read in _OPTIONS[kind].items() if key in fields}
        self._prefix = fields["prefix"].text() if "prefix" in fields else ""
        self._only, self._except = read_patterns(fields.get("only")), read_patterns(fields.get("except"))
        self.settings = read_settings(fields)

    def load(self) -> list[BaseTool]:
        """The chosen tools, under their prefixed names."""
        with self.where.blamed():
            registry = self._open()
            self.lifespan = registry.lifespan
            names = matching(self._only, registry) if self._only else set(registry)
            names -= matching(self._except, registry)
            if not names:
                raise self.where.error("this source leaves no tools to serve")
            tools = [tool for name, tool in registry.runnable.items() if name in names]
            return [tool.replace(name=self._prefix + tool.name) for tool in tools] if self._prefix else tools

    def _open(self) -> Registry:
        folder, target, options = self.where.file.parent, self._target, dict(self._options)
        if self._kind == "python":
            return load_python(target[0], folder)
        options["auth"] = next((setting.value for setting in self.settings if setting.key == "auth"), None)
        is_url = len(target) == 1 and target[0].startswith(("http://", "https://"))
        if self._kind == "openapi":
            from toolfleet_registry.openapi import openapi_toolset

            if is_url:
                raise self.where.error("documents are not fetched; save this one and give its path")
            return Registry(openapi_toolset(folder / target[0], **options))
        options["secrets"] = [*options.get("secrets", ()), *secrets_in(self.where.variables.items())]
        if is_url:
            return Registry(mcp_server(url=target[0], **options))
        return Registry(mcp_server(target, cwd=folder / options.pop("cwd", ""), **options))
