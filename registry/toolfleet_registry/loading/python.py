"""Finds tools, and other named objects, in Python modules."""

import difflib
import importlib
import sys
import traceback
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.tools.base import Tool
from toolfleet_registry.tools.conditions import Step
from toolfleet_registry.tools.registry import Registry

MCP_FILES = (".json", ".jsonc")


def load_python(target: str, folder: Path) -> Registry:
    """The tools of `module[:attribute]` or `file.py[:attribute]`, looked for in `folder` first."""
    found = find_object(target, folder)
    try:
        if isinstance(found, ModuleType):
            found = _offered_by(found)
        if not isinstance(found, Registry):
            found = Registry(found if isinstance(found, list | tuple | Mapping) else [found])
    except (TypeError, ValueError) as error:
        raise ToolfleetError(f"{target}: {error}") from None
    if not found:
        raise ToolfleetError(f"{target}: no tools found; mark functions with @tool, or name a Registry")
    return found


def find_object(target: str, folder: Path) -> Any:
    """The module that `target` names, or its attribute."""
    source, colon, attribute = target.partition(":")
    name = source
    if source.endswith(".py"):
        name, folder = _module_of(folder / source)
    elif "/" in source or not all(source.split(".")) or (colon and not attribute):
        raise ToolfleetError(
            f"{target!r} is not a target; give module[:attribute], file.py[:attribute], .yaml or .json"
        )
    found: Any = _import(name, folder.resolve(), source)
    for part in attribute.split(".") if colon else ():
        if not hasattr(found, part):
            raise ToolfleetError(f"{target}: there is no attribute {part!r}{nearest(part, dir(found))}")
        found = getattr(found, part)
    return found


def nearest(word: str, known: list[str]) -> str:
    """The end of a message about a misspelt word."""
    return "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(word, known, n=1))


def _module_of(file: Path) -> tuple[str, Path]:
    """A name and a folder to import the file by, since the child of a `process=True` tool must too."""
    if not file.is_file():
        raise ToolfleetError(f"{file}: no such file")
    if "." in file.stem:
        raise ToolfleetError(f"{file}: Python can't import a file with a dot in its name; rename it")
    parts = [] if file.stem == "__init__" else [file.stem]
    folder = file.parent.resolve()
    while (folder / "__init__.py").is_file():
        parts.insert(0, folder.name)
        folder = folder.parent
    return ".".join(parts), folder


def _import(name: str, folder: Path, source: str) -> ModuleType:
    # The folder stays on the path, for imports inside functions and for child processes.
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()
    top = name.partition(".")[0]
    local = PathFinder.find_spec(top, [str(folder)])
    if local and local.origin and (top in sys.modules or top in sys.builtin_module_names):
        taken = getattr(sys.modules.get(top), "__file__", None)
        if not taken or Path(taken).resolve() != Path(local.origin).resolve():
            raise ToolfleetError(f"{local.origin}: another module is already named {top!r}; rename this one")
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ToolfleetError(f"no module named {error.name!r} in {folder} or on Python's path") from None
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise ToolfleetError(f"importing {source} failed{where}: {type(error).__name__}: {error}") from error


def _offered_by(module: ModuleType) -> Any:
    """Its registry, else its list named `tools`, else the tools at its top level."""
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    registries = {name: value for name, value in public.items() if isinstance(value, Registry)}
    if "registry" in registries:
        return registries["registry"]
    if len(registries) > 1:
        raise ValueError(f"it has several registries; add one of :{', :'.join(registries)}")
    if registries:
        return registries.popitem()[1]
    if isinstance(public.get("tools"), list | tuple | Mapping):
        return public["tools"]
    tools = {
        id(item): item for item in public.values() if not isinstance(item, type) and isinstance(item, Tool)
    }
    # A tool inside a Step is served only through it, or the condition could be bypassed.
    wrapped = {id(item.tool) for item in tools.values() if isinstance(item, Step)}
    return [item for key, item in tools.items() if key not in wrapped]
