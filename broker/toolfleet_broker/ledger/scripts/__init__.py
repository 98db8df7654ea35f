"""Loads the Lua scripts. Each is one atomic step, and safe to send again after a lost reply."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parent
_REQUIRED = re.compile(r"require\('(\w+)'\)")

# Redis has no `require`. This one runs a module on first use, so a script pays only for the path it takes.
_PRELUDE = """\
local loaded, loaders = {}
local function require(name)
  local module = loaded[name] or loaders[name]()
  loaded[name] = module
  return module
end"""


class Script(NamedTuple):
    source: str
    sha: str
    needs_room: bool
    """Whether a full Redis refuses it."""


def source_of(name: str) -> str:
    """The text of one file, such as `batches/submit` or `lib/lanes`."""
    return (_FOLDER / f"{name}.lua").read_text(encoding="utf-8")


@cache
def script(name: str, when_full: bool = False) -> Script:
    """A script with the modules of `lib/` that it requires. With `when_full`, a full Redis runs it too."""
    flags, _, body = source_of(name).partition("\n")
    modules: dict[str, str] = {}
    wanted = _REQUIRED.findall(body)
    while wanted:
        if (module := wanted.pop()) not in modules:
            modules[module] = source_of(f"lib/{module}")
            wanted += _REQUIRED.findall(modules[module])
    loaders = [f"{module} = function()\n{_with_room(module, text)}end," for module, text in modules.items()]
    first_line = "#!lua flags=allow-oom" if when_full else flags
    source = "\n".join([first_line, _PRELUDE, "loaders = {", *loaders, "}", body])
    sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
    return Script(source, sha, needs_room=first_line == "#!lua")


def _with_room(module: str, text: str) -> str:
    """Make a module's table at its full size. Redis builds it on every run, and growing it costs the most."""
    names = dict.fromkeys(re.findall(rf"^(?:function )?{module}\.(\w+)", text, re.MULTILINE))
    fields = " ".join(f"{name} = nil," for name in names)
    return text.replace(f"local {module} = {{}}", f"local {module} = {{{fields}}}")
