"""Loads the Lua scripts. Each is one atomic step, and safe to send again after a lost reply."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parent


class Script(NamedTuple):
    source: str
    sha: str


@cache
def script(name: str) -> Script:
    """`name.lua`, with each `--include part` line replaced, once, by `lib/part.lua`."""
    included: set[str] = set()

    def expand(path: Path) -> str:
        return re.sub(r"^--include (\w+)$", include, path.read_text(), flags=re.MULTILINE)

    def include(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return expand(_FOLDER / "lib" / f"{match[1]}.lua")

    source = expand(_FOLDER / f"{name}.lua")
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())
