"""`toolfleet tools`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from toolfleet.cli.options import TOOLS_HELP, Json, Namespace, Url, connect
from toolfleet.cli.output import brief, console, print_json, table
from toolfleet_registry.providers.only import Only
from toolfleet_registry.providers.schemas import Provider, for_provider

if TYPE_CHECKING:
    from toolfleet_registry.tools.base import BaseTool

_Tool = TypeVar("_Tool")


def tools(
    source: Annotated[str | None, typer.Argument(help=f"{TOOLS_HELP} Without it, the fleet's tools.")] = None,
    forget: Annotated[str | None, typer.Option(help="Retire a tool that no worker serves any more.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="A tool's name, or a pattern such as 'orders_*'. Repeatable.")
    ] = None,
    provider: Annotated[
        Provider | None, typer.Option(help="Print the schemas as JSON, as this provider takes them.")
    ] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Check a tools file and list each tool with its policy."""
    if forget:
        connect(url, namespace).forget_tool(forget)
    elif source:
        from toolfleet_registry.loading import load_tools

        loaded = _chosen(load_tools(source).runnable, only)
        if provider:
            print_json(for_provider((tool.schema() for tool in loaded), provider))
        else:
            _show_policies([_describe(tool) for tool in loaded], as_json)
    else:
        served = _chosen({each["name"]: each for each in connect(url, namespace).tools("plain")}, only)
        if provider or as_json:
            print_json(for_provider(({"function": each} for each in served), provider or "plain"))
        else:
            rows = [(each["name"], brief(each["description"], 100)) for each in served]
            console().print(table(("tool", "description"), rows))


def _chosen(by_name: Mapping[str, _Tool], patterns: list[str] | None) -> list[_Tool]:
    if not patterns:
        return list(by_name.values())
    only = Only(patterns)
    only.require_matches(by_name)
    return [tool for name, tool in by_name.items() if only.allows(name)]


def _show_policies(listed: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(listed)
        return
    shown = ("name", "approver", "timeout", "retries", "auth")
    rows = [[*(tool[name] for name in shown), _other_settings(tool, shown)] for tool in listed]
    console().print(table(("tool", *shown[1:], "other"), rows))


def _describe(tool: "BaseTool") -> dict[str, Any]:
    from toolfleet_registry.tools.policy import PolicyOptions

    _ = tool.schema()  # A schema that can't be made is a fault of the file.
    policy = {name: getattr(tool.policy, name) for name in PolicyOptions.__annotations__}
    approver = policy["approver"] or "auto"
    policy["approver"] = (
        approver if isinstance(approver, str) else getattr(approver, "__name__", repr(approver))
    )
    policy["auth"] = tool.policy.auth and tool.policy.auth.scheme
    return {"name": tool.name, **policy, "conditional": bool(tool.conditions)}


def _other_settings(tool: dict[str, Any], shown: tuple[str, ...]) -> str:
    rest = {name: value for name, value in tool.items() if value and name not in shown}
    return ", ".join(name if value is True else f"{name}={value}" for name, value in rest.items())
