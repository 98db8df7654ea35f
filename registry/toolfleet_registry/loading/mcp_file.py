"""`mcp.json`: the list of servers that MCP clients keep."""

import difflib
import json
import re
import shlex
import shutil
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.loading.python import nearest
from toolfleet_registry.loading.variables import Variables
from toolfleet_registry.mcp import MCPTool, mcp_server
from toolfleet_registry.mcp.endpoint import OLDER_TRANSPORT
from toolfleet_registry.tools.policy import PolicyOptions

# Editors allow comments and a last comma. Strings are matched so that what is inside them is left alone.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[]}}])")

_TYPES = ("stdio", "local", "http", "streamablehttp")
_Scalar = str | int | float | bool


class _Entry(msgspec.Struct, rename="camel"):
    """One server. Clients have several names for a URL, and for the tools to keep or leave out."""

    type: str | None = None
    command: str | None = None
    args: list[_Scalar] | None = None
    env: dict[str, _Scalar] | None = None
    cwd: str | None = None
    url: str | None = None
    server_url: str | None = None
    http_url: str | None = None
    headers: dict[str, _Scalar] | None = None
    disabled: bool = False
    enabled: bool = True
    tools: list[str] | None = None
    include_tools: list[str] | None = None
    exclude_tools: list[str] | None = None
    disabled_tools: list[str] | None = None

    def keeps(self, name: str) -> bool:
        allowed = [names for names in (self.tools, self.include_tools) if names not in (None, ["*"])]
        left_out = map(_folded, [*(self.exclude_tools or ()), *(self.disabled_tools or ())])
        return _folded(name) not in left_out and all(name in (names or ()) for names in allowed)


def _folded(name: str) -> str:
    """A slip of case or punctuation must not switch a tool on."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


class McpFile:
    """Checked when made, so that a mistake anywhere in the file is found before a server starts."""

    def __init__(self, file: Path, chosen: Collection[str] = ()) -> None:
        self._file = file
        folder = file.absolute().parent
        # An editor keeps the file in a folder of its own, and starts the servers in the project's.
        self._project = folder.parent if folder.name in (".vscode", ".cursor") else folder
        self._variables = Variables(workspaceFolder=str(self._project), userHome=str(Path.home()))
        with self._blamed():
            listed = _read_servers(file.read_bytes())
            for name in chosen:
                if name not in listed:
                    raise ValueError(f"there is no server {name!r}{nearest(name, list(listed))}")
        self._servers: dict[str, tuple[_Entry, dict[str, Any]]] = {}
        for name in chosen or listed:
            with self._blamed(name):
                entry = msgspec.convert(listed[name], _Entry)
                if entry.enabled and not entry.disabled:
                    _check_keys(listed[name])
                    self._servers[name] = entry, self._connection(entry)
        if not self._servers:
            raise ToolfleetError(f"{file}: it lists no server that is enabled")

    def load(self, **options: Any) -> list[MCPTool]:
        """Every server's tools. A name that two servers have gets its server's name in front."""
        options["secrets"] = [*options.get("secrets", ()), *self._variables.secrets()]

        def list_tools(server: str) -> list[MCPTool]:
            entry, connection = self._servers[server]
            with self._blamed(server):
                return [tool for tool in mcp_server(**connection, **options) if entry.keeps(tool.name)]

        with ThreadPoolExecutor() as threads:
            by_server = dict(zip(self._servers, threads.map(list_tools, self._servers), strict=True))
        uses = Counter(tool.name for tools in by_server.values() for tool in tools)
        if not uses:
            raise ToolfleetError(f"{self._file}: its servers have no tools")
        return [
            tool.replace(name=f"{server}_{tool.name}") if uses[tool.name] > 1 else tool
            for server, tools in by_server.items()
            for tool in tools
        ]

    def _connection(self, entry: _Entry) -> dict[str, Any]:
        """`mcp_server`'s arguments."""
        kind = re.sub("[-_]", "", entry.type or "stdio").lower()
        if kind == "sse":
            raise ValueError(f"this server {OLDER_TRANSPORT}")
        if kind not in _TYPES:
            raise ValueError("type must be stdio or http")
        url = entry.http_url or entry.url or entry.server_url
        if bool(url) == bool(entry.command):
            raise ValueError("a server needs either a command or a url")
        if url:
            return {"url": self._text(url), "headers": self._texts(entry.headers)}
        cwd = self._project / Path(self._text(entry.cwd or "")).expanduser()
        program = entry.command or ""
        is_line = not (entry.args or shutil.which(path := self._text(program)) or (cwd / path).is_file())
        words = shlex.split(program) if is_line else [program, *(entry.args or ())]
        return {"command": [self._text(word) for word in words], "env": self._texts(entry.env), "cwd": cwd}

    def _text(self, value: _Scalar) -> str:
        if not isinstance(value, str):
            return json.dumps(value)
        if "${input:" in value:
            raise ValueError("nobody is here to answer ${input:…}; use a variable, as in ${NAME}")
        return self._variables.expand(value)

    def _texts(self, values: dict[str, _Scalar] | None) -> dict[str, str]:
        return {name: self._text(value) for name, value in (values or {}).items()}

    @contextmanager
    def _blamed(self, server: str | None = None) -> Iterator[None]:
        where = self._file if server is None else f"{self._file}: server {server!r}"
        try:
            yield
        except OSError as error:
            raise ToolfleetError(f"{where}: {error.strerror}") from None
        except (ToolfleetError, ValueError, msgspec.ValidationError) as error:
            raise ToolfleetError(f"{where}: {self._variables.masked(str(error))}") from None


def _read_servers(data: bytes) -> dict[str, Any]:
    try:
        text = data.decode(json.detect_encoding(data))
        for extra in (_COMMENT, _LAST_COMMA):
            text = extra.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
        top = json.loads(text, object_pairs_hook=_without_repeats, parse_float=str)
    except UnicodeDecodeError as error:
        raise ValueError(f"{error.reason} at position {error.start}; save it as UTF-8") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from None
    servers = top.get("mcpServers", top.get("servers")) if isinstance(top, dict) else None
    if not isinstance(servers, dict):
        raise ValueError(
            'expected an object "mcpServers", with a key for each server. '
            "An OpenAPI document is loaded through a tools.yaml"
        )
    return servers


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, uses in Counter(key for key, _ in pairs).items():
        if uses > 1:
            raise ValueError(f"the key {key!r} is repeated")
    return dict(pairs)


def _check_keys(keys: Collection[str]) -> None:
    """Each client adds keys of its own, so refuse only those that would do harm if they were passed over."""
    known = _Entry.__struct_encode_fields__
    for key in keys:
        if key in known:
            continue
        if key in PolicyOptions.__annotations__ and key not in ("timeout", "auth"):  # Clients use these two.
            raise ValueError(f"{key} is not read here; name this file in a tools.yaml, and set it there")
        if key == "envFile":
            raise ValueError("envFile is not read; give the variables in env, as in ${NAME}")
        if meant := difflib.get_close_matches(key, known, n=1, cutoff=0.8):
            raise ValueError(f"unknown key {key!r}; did you mean {meant[0]!r}?")
