"""Loads the tools that a command line names."""

import os
from pathlib import Path

from toolfleet_registry.loading.python import MCP_FILES, load_python
from toolfleet_registry.tools.registry import Registry

__all__ = ["load_tools"]


def load_tools(target: str | os.PathLike[str]) -> Registry:
    """The tools of `module[:attribute]`, `path/file.py[:attribute]`, a tools.yaml or an mcp.json."""
    target = os.fspath(target)
    if target.lower().endswith((".yaml", ".yml")):
        from toolfleet_registry.loading.tools_file import load_file

        return load_file(Path(target))
    if target.lower().endswith(MCP_FILES):
        from toolfleet_registry.loading.mcp_file import McpFile

        return Registry(McpFile(Path(target)).load())
    return load_python(target, Path.cwd())
