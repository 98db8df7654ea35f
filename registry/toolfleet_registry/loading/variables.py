"""Fills `${NAME}` in a file's values from the environment."""

import os
import re

from toolfleet_registry.masking import mask_text, secrets_in, spellings

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(?:env:)?(\w+)(?::-([^{}]*))?\})?")


class Variables:
    """Remembers the values that one file used, so that messages and results can hide them."""

    def __init__(self, **built_in: str) -> None:
        self._built_in = built_in
        self._used: dict[str, str] = {}

    def expand(self, text: str) -> str:
        """Raises `ValueError` for a variable that is malformed or has no value."""
        return _VARIABLE.sub(self._fill, text)

    def masked(self, message: str) -> str:
        return mask_text(message, spellings(value for value in self._used.values() if len(value) > 3))

    def secrets(self) -> set[str]:
        """The values of those whose names say that they are secret."""
        return secrets_in(self._used.items())

    def _fill(self, match: re.Match[str]) -> str:
        name, default = match.groups()
        if match[0] == "$${":
            return "${"
        if name is None:
            raise ValueError("write a variable as ${NAME} or ${NAME:-default}, and a plain ${ as $${")
        if name in self._built_in:
            return self._built_in[name]
        if value := os.environ.get(name):
            self._used[name] = value
            return value
        if default is None:
            raise ValueError(f"the variable {name} is {'empty' if name in os.environ else 'not set'}")
        return str(default)
