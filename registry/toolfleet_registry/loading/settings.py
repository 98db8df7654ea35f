"""Reads a tool's settings from the file, and lays them over those that its code gave it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from toolfleet_registry.loading.approvers import read_approver
from toolfleet_registry.loading.document import Value
from toolfleet_registry.tools.approvers import AllOf, Approver, is_gate
from toolfleet_registry.tools.auth import ToolAuth
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.credentials import Scheme, ToolCredential
from toolfleet_registry.tools.policy import Policy

_UNSET = Policy()
_SECRET_KEYS = {
    "api_key": ("value",),
    "bearer": ("token",),
    "oauth2": ("token",),
    "basic": ("value", "token"),
}


@dataclass(frozen=True)
class Setting:
    """One key of a policy, and where the file gives it."""

    key: str
    value: Any
    where: Value


def read_settings(fields: Mapping[str, Value]) -> list[Setting]:
    """Those of `fields` that are settings."""
    return [Setting(key, READERS[key](value), value) for key, value in fields.items() if key in READERS]


def with_settings(tool: BaseTool, defaults: Iterable[Setting], overrides: Iterable[Setting]) -> BaseTool:
    """Gates add up. Otherwise `overrides` beat the code, which beats `defaults`; later beats earlier."""
    coded = {key for key in READERS if getattr(tool.policy, key) != getattr(_UNSET, key)}
    applying = [s for s in defaults if s.key not in coded or s.key in ("approver", "auth")] + list(overrides)
    chosen = {setting.key: setting for setting in applying}
    if "approver" in chosen:
        gate = _all_gates(tool, [setting for setting in applying if setting.key == "approver"])
        chosen["approver"] = Setting("approver", gate, chosen["approver"].where)
    auth = tool.policy.auth
    for setting in applying:
        if setting.key == "auth":
            if auth not in (None, setting.value):
                raise setting.where.error(f"{tool.name} already has another auth, and a tool can have one")
            auth = setting.value
    # One at a time, so that a refusal names its line. `per_identity` and `unique_for` depend on others.
    for setting in sorted(chosen.values(), key=lambda setting: setting.key in ("per_identity", "unique_for")):
        with setting.where.blamed():
            tool = tool.replace(**{setting.key: setting.value})
    return tool


def _all_gates(tool: BaseTool, settings: list[Setting]) -> Approver:
    gates: list[Approver] = []
    for gate in (tool.policy.approver, *(setting.value for setting in settings)):
        if is_gate(gate) and gate not in gates:
            gates.append(gate)
    for setting in settings:
        if gates and not is_gate(setting.value):
            raise setting.where.error(
                f"auto can't lift the gate that {tool.name} has from its code or another line; "
                "remove that gate, or leave the tool out of a pattern with `except`"
            )
    if "deny" in gates:
        return "deny"
    return AllOf(tuple(gates)) if len(gates) > 1 else next(iter(gates), "auto")


def _read_auth(value: Value) -> ToolAuth:
    common = ("scheme", "credential_provider", "consent_url", "scopes")
    fields = value.mapping((*common, "token", "value", "header"))
    scheme: Any = fields["scheme"].text() if "scheme" in fields else "bearer"
    if scheme not in get_args(Scheme):
        raise fields["scheme"].error(f"expected one of {', '.join(get_args(Scheme))}")
    static: dict[str, Any] = {
        key: field.text(may_be_empty=(scheme, key) == ("basic", "token"))
        for key, field in fields.items()
        if key not in common
    }
    provider, needed = fields.get("credential_provider"), _SECRET_KEYS[scheme]
    optional = {"header"} if scheme == "api_key" else set()
    if static if provider else static.keys() - optional != set(needed):
        raise value.error(f"{scheme} takes either {' and '.join(needed)}, or a credential_provider")
    return ToolAuth(
        scheme,
        None if provider else ToolCredential(scheme, **static),
        provider.function() if provider else None,
        fields["consent_url"].text() if "consent_url" in fields else None,
        fields["scopes"].names() if "scopes" in fields else (),
    )


READERS: dict[str, Callable[[Value], Any]] = {
    "approver": read_approver,
    "timeout": Value.seconds,
    "retries": Value.count,
    "idempotent": Value.flag,
    "auth": _read_auth,
    "queue": Value.text,
    "concurrency": Value.count,
    "rate_limit": Value.text,
    "per_identity": Value.flag,
    "process": Value.flag,
    "unique_by": Value.names,
    "unique_for": Value.seconds,
}
