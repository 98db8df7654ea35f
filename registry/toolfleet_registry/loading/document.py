"""A YAML file as values that know where they stand.

Scalars stay text until a key asks for a type, so `no` is never False and `007` never 7. Variables are
filled in after parsing, so a value can't add structure. Errors name places, never values.
"""

import re
import shlex
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from toolfleet_registry.errors import ToolfleetError
from toolfleet_registry.loading.python import find_object, nearest
from toolfleet_registry.loading.variables import Variables

_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
_NULLS = ("", "~", "null", "Null", "NULL")


class Misplaced(ToolfleetError):
    """An error that already says where in the file it is."""


@dataclass(frozen=True)
class Value:
    """One node of the file, and the keys that lead to it."""

    file: Path
    node: yaml.Node
    line: int
    path: str
    variables: Variables

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def error(self, problem: str) -> Misplaced:
        problem = self.variables.masked(problem)
        return Misplaced(f"{self.file}:{self.line}: {f'{self.path}: ' if self.path else ''}{problem}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Report a failure inside the block as this value's."""
        try:
            yield
        except Misplaced:
            raise
        except (ToolfleetError, ValueError, TypeError, OSError) as error:
            raise self.error(str(error)) from None

    def mapping(self, known: Collection[str] | None = None) -> dict[str, "Value"]:
        if not self.is_mapping or not self.node.value:
            raise self.error("expected `key: value` lines; check the indentation")
        fields: dict[str, Value] = {}
        for key_node, node in self.node.value:
            key = self._child(key_node, key_node, self.path)._scalar()
            # `token:abc`, with no space, is one key.
            shown = re.sub(r"[\s:=].*", "…", key, flags=re.DOTALL)
            value = self._child(node, key_node, f"{self.path}.{shown}" if self.path else shown)
            if key in fields:
                raise value.error(f"this key is repeated; it is on line {fields[key].line} too")
            if key == "<<":
                raise value.error("merge keys are not supported, since they drop settings silently")
            if known is not None and key not in known:
                raise value.error(f"unknown key{nearest(key, list(known)) or '; use ' + ', '.join(known)}")
            fields[key] = value
        return fields

    def items(self) -> list["Value"]:
        """The members of a list. One value alone counts as a list of it."""
        if not self.is_list:
            return [self]
        if not self.node.value:
            raise self.error("the list is empty")
        return [self._child(node, node, f"{self.path}[{i}]") for i, node in enumerate(self.node.value)]

    def text(self, may_be_empty: bool = False) -> str:
        text = self._expand(self._scalar())
        if not (text.strip() or may_be_empty):
            raise self.error("the value is empty")
        return text

    def names(self) -> list[str]:
        """A list of texts."""
        return [item.text() for item in self.items()]

    def texts(self) -> dict[str, str]:
        """A mapping of names to text."""
        return {name: value.text(may_be_empty=True) for name, value in self.mapping().items()}

    def words(self) -> list[str]:
        """A command: a list, or a line that is split before its variables are filled in."""
        if self.is_list:
            return [item.text(may_be_empty=True) for item in self.items()]
        with self.blamed():
            return [self._expand(word) for word in shlex.split(self._scalar())]

    def function(self) -> Callable[..., Any]:
        """What `module:function` names."""
        with self.blamed():
            found = find_object(self.text(), self.file.parent) if ":" in self.text() else None
        if not callable(found):
            raise self.error("expected module:function")
        return found  # type: ignore[no-any-return]

    def flag(self) -> bool:
        if (text := self.text().lower()) not in ("true", "false"):
            raise self.error("expected true or false")
        return text == "true"

    def count(self) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text := self.text()):
            raise self.error("expected a whole number")
        return int(text)

    def seconds(self) -> float:
        if not re.fullmatch(r"[0-9]*\.?[0-9]+", text := self.text()):
            raise self.error("expected a number of seconds, such as 30 or 0.5")
        return float(text)

    def _child(self, node: yaml.Node, at: yaml.Node, path: str) -> "Value":
        child = Value(self.file, node, at.start_mark.line + 1, path, self.variables)
        if node.tag not in _TAGS:
            raise child.error("tags are not supported; quote a value that starts with `!`")
        return child

    def _scalar(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error("expected one value, not a list or a mapping")
        if self.node.style is None and self.node.value in _NULLS:
            raise self.error("the value is missing")
        return str(self.node.value)

    def _expand(self, text: str) -> str:
        with self.blamed():
            return self.variables.expand(text)


def read_document(file: Path) -> Value:
    """The file's top value."""
    try:
        node = yaml.compose(file.read_bytes(), yaml.BaseLoader)
    except OSError as error:
        raise Misplaced(f"{file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, and takes a secret that starts with * for an alias.
        problem = re.sub(
            r"(alias|anchor|handle) '.*'", r"\1", ", ".join(filter(None, (error.context, error.problem)))
        )
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; quote a value that starts with *" if "alias" in problem else ""
        raise Misplaced(f"{file}:{line}: not valid YAML: {problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise Misplaced(f"{file}: {error.reason} at position {error.position}; save it as UTF-8") from None
    if node is None:
        raise Misplaced(f"{file}: the file is empty")
    return Value(file, node, node.start_mark.line + 1, "", Variables())
