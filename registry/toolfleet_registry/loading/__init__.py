"""Loads the tools that a command line names."""

import os
from pathlib import Path

from toolfleet_registry.loading.python import load_python
from toolfleet_registry.tools.registry import Registry

__all__ = ["load_tools"]


def load_tools(target: str | os.PathLike[str]) -> Registry:
    """The tools of `module[:attribute]`, `path/file.py[:attribute]` or a YAML file."""
    target = os.fspath(target)
    if target.lower().endswith((".yaml", ".yml")):
        from toolfleet_registry.loading.tools_file import load_file

        return load_file(Path(target))
    return load_python(target, Path.cwd())
