"""`toolfleet tools`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolfleet.cli.options import TOOLS_HELP, Json, Namespace, Url, connect
from toolfleet.cli.output import brief, console, print_json, table

if TYPE_CHECKING:
    from toolfleet_registry.tools.base import BaseTool


def tools(
    source: Annotated[str | None, typer.Argument(help=f"{TOOLS_HELP} Without it, the fleet's tools.")] = None,
    forget: Annotated[str | None, typer.Option(help="Retire a tool that no worker serves any more.")] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Check a tools file and list each tool with its policy."""
    if forget:
        connect(url, namespace).forget_tool(forget)
        return
    if source:
        from toolfleet_registry.loading import load_tools

        listed = [_describe(tool) for tool in load_tools(source).runnable.values()]
    else:
        listed = [schema["function"] for schema in connect(url, namespace).tools()]
    if as_json:
        print_json(listed)
    elif source:
        shown = ("name", "approver", "timeout", "retries", "auth")
        rows = [[*(tool[name] for name in shown), _other_settings(tool, shown)] for tool in listed]
        console().print(table(("tool", *shown[1:], "other"), rows))
    else:
        console().print(
            table(("tool", "description"), [(t["name"], brief(t["description"], 100)) for t in listed])
        )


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
