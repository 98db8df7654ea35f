"""An entry of `sources`: a Python module, an OpenAPI document, an MCP server or an mcp.json."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from toolfleet_registry.loading.document import Value
from toolfleet_registry.loading.mcp_file import McpFile
from toolfleet_registry.loading.python import MCP_FILES, load_python, nearest
from toolfleet_registry.loading.settings import READERS, read_settings
from toolfleet_registry.mcp import MCPTool, mcp_server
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
        "secrets": Value.names,
        "servers": Value.names,
        "isolate": Value.flag,
        "max_sessions": Value.count,
        "idle_timeout": Value.seconds,
        "connect_timeout": Value.seconds,
    },
}


def matching(patterns: Iterable[tuple[str, Value]], names: Mapping[str, str]) -> set[str]:
    """The names that any pattern matches. A pattern that matches none is a typo.

    `names` maps each name to the one that the tool would have if no other server of an mcp.json had it
    too. A pattern may match either, so that adding a server never takes a gate off a tool.
    """
    matched = set()
    for pattern, where in patterns:
        found = {
            name
            for name, plain in names.items()
            if pattern in (name, plain) or fnmatchcase(name, pattern) or fnmatchcase(plain, pattern)
        }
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
        self._mcp_file = self._read_mcp_file(fields) if kind == "mcp" else None

    def load(self) -> list[tuple[BaseTool, str]]:
        """The chosen tools under their prefixed names, each with its other name for `matching`."""
        with self.where.blamed():
            registry = self._open()
            self.lifespan = registry.lifespan
            plain = {
                name: tool.remote_name if self._mcp_file and isinstance(tool, MCPTool) else name
                for name, tool in registry.runnable.items()
            }
            names = matching(self._only, plain) if self._only else set(registry)
            names -= matching(self._except, plain)
            if not names:
                raise self.where.error("this source leaves no tools to serve")
            prefix = self._prefix
            return [
                (tool.replace(name=prefix + name) if prefix else tool, prefix + plain[name])
                for name, tool in registry.runnable.items()
                if name in names
            ]

    def _read_mcp_file(self, fields: Mapping[str, Value]) -> McpFile | None:
        path, *arguments = self._target or [""]
        if arguments or "://" in path or not path.lower().endswith(MCP_FILES):
            if "servers" in fields:
                raise fields["servers"].error("servers is for an mcp.json file")
            return None
        for key in ("env", "cwd", "headers"):
            if key in fields:
                raise fields[key].error(f"each server's {key} belongs in the mcp.json file")
        with self.where.blamed():
            return McpFile(self.where.file.parent / path, self._options.pop("servers", ()))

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
        options["secrets"] = [*options.get("secrets", ()), *self.where.variables.secrets()]
        if self._mcp_file:
            return Registry(self._mcp_file.load(**options))
        if is_url:
            return Registry(mcp_server(url=target[0], **options))
        return Registry(mcp_server(target, cwd=folder / options.pop("cwd", ""), **options))
