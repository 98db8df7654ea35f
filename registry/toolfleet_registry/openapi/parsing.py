"""Reads JSON, and YAML by the 1.2 rules that OpenAPI asks for."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

_SCALARS = [
    ("null", r"~|null|Null|NULL|", [*"~nN", ""]),
    ("bool", r"true|True|TRUE|false|False|FALSE", [*"tTfF"]),
    ("int", r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+", [*"-+0123456789"]),
    ("float", r"[-+]?((\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))", [*"-+.0123456789"]),
    ("merge", r"<<", ["<"]),
]


class _Loader(yaml.CSafeLoader):
    """PyYAML follows YAML 1.1, where `on`, `NO`, `12:30` and `2024-01-01` are not strings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        return {self.construct_scalar(key): self.construct_object(value, deep) for key, value in node.value}


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    return int(node.value, 0 if node.value.startswith(("0o", "0x")) else 10)


_Loader.yaml_implicit_resolvers = {}
_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
for _tag, _pattern, _first in _SCALARS:
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), _first)


def parse_file(path: Path) -> Any:
    """The data in a `.json` file, or in a YAML file of any other name."""
    return _parse(path.read_bytes(), path.suffix.lower() == ".json", str(path))


def parse_text(text: str) -> Any:
    """The data in JSON or YAML text."""
    return _parse(text, text.lstrip().startswith("{"), "the OpenAPI document")


def _parse(source: str | bytes, is_json: bool, label: str) -> Any:
    try:
        return json.loads(source) if is_json else yaml.load(source, _Loader)
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{label} is not valid {'JSON' if is_json else 'YAML'}: {error}") from None
