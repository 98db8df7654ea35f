"""Tool schemas in each provider's shape, under names that every provider accepts."""

import difflib
import hashlib
import re
from collections.abc import Collection, Iterable
from typing import Any, Literal, get_args

Provider = Literal["openai", "responses", "anthropic", "gemini"]


def provider_name(name: str) -> str:
    """`name` if all providers accept it. Else a stand-in that depends on nothing but the name."""
    if re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name):
        return name
    legal = re.sub(r"[^a-zA-Z0-9_-]|^(?![a-zA-Z_])", "_", name)
    return f"{legal[:57]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def stand_ins(names: Iterable[str]) -> dict[str, str]:
    """Maps each stand-in back to its tool's name."""
    return {alias: name for name in names if (alias := provider_name(name)) != name}


def unknown_tool(name: str, known: Collection[str]) -> str:
    """Tell the model that there is no such tool, and which is nearest."""
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.4)
    return f"unknown tool {name!r}" + (f"; did you mean {provider_name(nearest[0])!r}?" if nearest else "")


def for_provider(schemas: Iterable[dict[str, Any]], provider: Provider) -> list[dict[str, Any]]:
    """What the provider's `tools` parameter takes, from `Tool.schema()` values."""
    if provider not in get_args(Provider):
        raise ValueError(f"provider must be one of {', '.join(get_args(Provider))}, not {provider!r}")
    key = {"anthropic": "input_schema", "gemini": "parametersJsonSchema"}.get(provider, "parameters")
    tools = [
        {"name": provider_name(tool["name"]), "description": tool["description"], key: tool["parameters"]}
        for tool in (schema["function"] for schema in schemas)
    ]
    if provider == "openai":
        return [{"type": "function", "function": tool} for tool in tools]
    if provider == "responses":
        # Responses turns strict mode on by default, which makes every optional parameter required.
        return [{"type": "function", **tool, "strict": False} for tool in tools]
    return [{"functionDeclarations": tools}] if provider == "gemini" and tools else tools
