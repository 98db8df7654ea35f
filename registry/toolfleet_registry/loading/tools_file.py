"""`tools.yaml`: sources of tools, and settings by name pattern."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from toolfleet_registry.loading.document import Value, read_document
from toolfleet_registry.loading.settings import READERS, Setting, read_settings, with_settings
from toolfleet_registry.loading.sources import Source, matching, read_patterns
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.registry import Registry


class _Rule:
    """An entry of `settings`."""

    def __init__(self, pattern: str, where: Value) -> None:
        fields = where.mapping((*READERS, "except"))
        self.pattern = pattern
        self.where = where
        self.exceptions = read_patterns(fields.get("except"))
        self.settings = read_settings(fields)

    def select(self, names: Mapping[str, str]) -> set[str]:
        matched = matching([(self.pattern, self.where)], names)
        matched -= matching(self.exceptions, {name: names[name] for name in sorted(matched)})
        if not (matched and self.settings):
            raise self.where.error("this entry sets nothing on any tool")
        return matched


def load_file(file: Path) -> Registry:
    """The tools that the file names, with their settings."""
    top = read_document(file)
    fields = top.mapping(("sources", "settings", "lifespan"))
    if "sources" not in fields:
        raise top.error("the key `sources` is missing")
    sources = [Source(entry) for entry in fields["sources"].items()]
    rules = [_Rule(*entry) for entry in fields["settings"].mapping().items()] if "settings" in fields else []
    lifespan = fields["lifespan"].function() if "lifespan" in fields else None

    tools: dict[str, tuple[BaseTool, Source]] = {}
    plain_names: dict[str, str] = {}
    for source in sources:
        for tool, plain_name in source.load():
            if tool.name in tools:
                line = tools[tool.name][1].where.line
                raise source.where.error(f"{tool.name!r} also comes from line {line}; give one a prefix")
            tools[tool.name] = tool, source
            plain_names[tool.name] = plain_name

    selections = [(rule, rule.select(plain_names)) for rule in rules]
    served = []
    for name, (tool, source) in tools.items():
        defaults = list(source.settings)
        overrides: list[Setting] = []
        for rule, names in selections:
            if name in names:
                (overrides if rule.pattern in (name, plain_names[name]) else defaults).extend(rule.settings)
        served.append(with_settings(tool, defaults, overrides))
    return Registry(served, lifespan=lifespan or _only_lifespan(sources))


def _only_lifespan(sources: list[Source]) -> Callable[[], Any] | None:
    owners = [source for source in sources if source.lifespan]
    for source in owners:
        if source.lifespan != owners[0].lifespan:
            raise source.where.error(
                f"this module and the one on line {owners[0].where.line} each have a lifespan, but calls "
                "share one ctx.deps; write one for both, and name it with the top-level key `lifespan`"
            )
    return owners[0].lifespan if owners else None
