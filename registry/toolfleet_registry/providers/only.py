"""The `only=` option: patterns that choose some of the tools."""

import re
from collections.abc import Collection, Iterable
from fnmatch import translate

from toolfleet_registry.limits import MAX_NAME_LENGTH
from toolfleet_registry.providers.schemas import provider_name, unknown_tool

MAX_PATTERNS = 1000


class Only:
    """Tool names, or shell-style patterns such as `orders_*`. An empty list allows no tool."""

    def __init__(self, patterns: str | Iterable[str]) -> None:
        self.patterns = _checked(patterns)
        self._names = frozenset(self.patterns)
        self._stand_ins = frozenset(map(provider_name, self.patterns))
        self._wildcards = [re.compile(translate(each)) for each in self.patterns if re.search(r"[*?[]", each)]

    def allows(self, name: str) -> bool:
        """Whether a tool is chosen, by its own name. A name given in full also matches its stand-in."""
        return (
            name in self._names
            or name in self._stand_ins
            or provider_name(name) in self._names
            or any(wildcard.match(name) for wildcard in self._wildcards)
        )

    def require_matches(self, known: Collection[str]) -> None:
        """Refuse a pattern that matches no tool, which is most likely misspelt."""
        for pattern in self.patterns:
            if pattern not in known and not any(map(Only(pattern).allows, known)):
                raise ValueError(f"only= matches nothing: {unknown_tool(pattern, known)}")

    def refusal(self, name: str) -> str:
        """What the model is told of a call to any other tool. It names no tool that was not offered."""
        return f"tool {name!r} is not available here"


def _checked(patterns: object) -> tuple[str, ...]:
    if isinstance(patterns, str):
        patterns = [patterns]
    if not isinstance(patterns, Iterable):
        raise TypeError(f"only must be a list of tool names or patterns, not {type(patterns).__name__}")
    listed = tuple(patterns)
    if len(listed) > MAX_PATTERNS:
        raise ValueError(f"only has {len(listed)} patterns, over the limit of {MAX_PATTERNS}")
    for each in listed:
        if not (isinstance(each, str) and 0 < len(each) <= MAX_NAME_LENGTH and each.isprintable()):
            raise ValueError(
                f"each pattern in only must be 1 to {MAX_NAME_LENGTH} printable characters, not {each!r:.80}"
            )
    return listed
