"""The `Tool` protocol, and the base of every tool that the pipeline runs."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self, Unpack, runtime_checkable

from pydantic_core import to_json

from toolfleet_registry.context import RunContext
from toolfleet_registry.limits import MAX_NAME_LENGTH
from toolfleet_registry.masking import spellings
from toolfleet_registry.tools.approvers import AllOf
from toolfleet_registry.tools.digests import Uniqueness, digest_by_value
from toolfleet_registry.tools.policy import DEFAULT_UNIQUE_SECONDS, Policy, PolicyOptions
from toolfleet_registry.tools.repair import repair_schema
from toolfleet_registry.tools.validation import SchemaValidator

Condition = bool | Callable[[RunContext], Any]


@runtime_checkable
class Tool(Protocol):
    """Anything with these members can be served."""

    name: str
    description: str

    def schema(self) -> dict[str, Any]:
        """`{"type": "function", "function": {name, description, parameters}}`."""

    async def execute(self, ctx: RunContext, /, **kwargs: Any) -> Any:
        """Run the tool."""


class _CheckedWhenBuilt(type):
    """Checks a tool's policy against its parameters, which are known only after its kind's `__init__`."""

    if not TYPE_CHECKING:  # Type checkers would take this signature for every tool's constructor.

        def __call__(cls, *args, **kwargs):
            tool = super().__call__(*args, **kwargs)
            tool._check_policy()
            return tool


class BaseTool(metaclass=_CheckedWhenBuilt):
    """A tool with a policy. A kind of tool supplies `parameters` and `invoke`."""

    stoppable = True
    """False where the body goes on after its task is cancelled, as one in a thread does."""

    blocking = False
    """True where the body is a sync function.

    The whole of `invoke` then runs in a thread, and may await nothing but `call_either`.
    """

    retry_timeouts = True
    """False where an attempt that timed out may be repeated only if the tool is `idempotent`."""

    secrets: tuple[str, ...] = ()
    """Secrets that the tool holds beside its credential, to be masked like it."""

    runs_in_child = False
    """Whether this kind can honour `process=True`."""

    needs_repair = True
    """False where `parameters` is always legal JSON Schema 2020-12."""

    conditions: tuple[Condition, ...] = ()

    unwritten_defaults: Mapping[str, Any] = {}
    """Defaults with no JSON form, such as a marker for "not given". `validate` leaves them out."""

    def __init__(self, name: str, description: str = "", **policy: Unpack[PolicyOptions]) -> None:
        self.name = _checked_name(name)
        self.description = description
        self.policy = Policy(**policy)

    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""
        raise NotImplementedError

    async def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        """Run the body on validated arguments, with `ctx.credential` resolved. Failures are raised."""
        raise NotImplementedError

    async def invoke_directly(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        """`invoke` for a caller in Python, who wants the tool's own object and not its data."""
        return await self.invoke(ctx, arguments)

    async def warm_up(self) -> None:
        """Do slow set-up that should not count against the attempt's timeout."""

    async def aclose(self) -> None:
        """Close connections. A later call opens them again."""

    def abandon(self, run_id: str) -> None:
        """The process of this run has died. Begin to stop what it started elsewhere, without blocking."""

    def schema(self) -> dict[str, Any]:
        """The tool as OpenAI's chat API describes one."""
        function = {
            "name": self.name,
            "description": self.description,
            "parameters": self._legal_parameters(),
        }
        return {"type": "function", "function": function}

    def validate(self, encoded: bytes) -> dict[str, Any]:
        """Turn a JSON object into the arguments for `invoke`, or raise `InvalidCall`."""
        return self._validator.validate(encoded)

    def name_in_call(self, name: str) -> str:
        """What the schema calls an argument that `validate` gives under this name."""
        return name

    def uniqueness(self, arguments: dict[str, Any]) -> Uniqueness | None:
        """How a call with these validated arguments is told from others. None without `unique_by`."""
        if not self.policy.unique_by:
            return None
        # An argument that is left out is the same as its default spelled out.
        whole = self._defaults | {self.name_in_call(name): value for name, value in arguments.items()}
        return Uniqueness(
            key=digest_by_value({name: whole[name] for name in self.policy.unique_by}),
            arguments=digest_by_value(whole),
            seconds=self.policy.unique_for or DEFAULT_UNIQUE_SECONDS,
        )

    async def execute(self, ctx: RunContext | None = None, /, **kwargs: Any) -> Any:
        """Run the body once, here, with validation and the credential but no approval, timeout or retry."""
        ctx = ctx or RunContext()
        arguments = self.validate(to_json(kwargs))
        if self.policy.auth:
            ctx.credential = await self.policy.auth.resolve(ctx, self.name)
        return await self.invoke_directly(ctx, arguments)

    def replace(self, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> Self:
        """A copy with another name or other settings."""
        twin = copy.copy(self)
        twin.name = self.name if name is None else _checked_name(name)
        twin.policy = self._policy_as(twin.name, policy)
        twin._check_policy()
        return twin

    def _policy_as(self, name: str, changes: PolicyOptions) -> Policy:
        policy = self.policy
        if name != self.name and callable(policy.approver):
            # The approver may test the name, so it is still told the one that it was written for.
            policy = dataclasses.replace(policy, approver=AllOf((policy.approver,), self.name))
        return dataclasses.replace(policy, **changes)

    def _check_policy(self) -> None:
        if self.policy.process and not self.runs_in_child:
            raise ValueError(f"{self.name}: process=True can only be given to @tool or FunctionTool")
        for name in self.policy.unique_by or ():
            if name not in self._defaults:
                known = ", ".join(self._defaults) or "none"
                raise ValueError(f"{self.name}: unique_by names {name!r}, but its arguments are: {known}")

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        """Each argument's default, or None."""
        properties = self._legal_parameters().get("properties", {})
        return {name: it.get("default") if isinstance(it, dict) else None for name, it in properties.items()}

    @cached_property
    def masked(self) -> tuple[str, ...]:
        """Every spelling of `secrets`."""
        return spellings(self.secrets)

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self._legal_parameters())

    def _legal_parameters(self) -> dict[str, Any]:
        if not self.needs_repair:
            return self.parameters()
        return repair_schema(self.parameters(), self.name) | {"type": "object"}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class ProtocolTool(BaseTool):
    """Runs a user's own implementation of `Tool`. Attributes named like `Policy`'s fields count."""

    def __init__(self, tool: Tool) -> None:
        names = PolicyOptions.__annotations__.keys() - {"process"}
        policy = {name: getattr(tool, name) for name in names if hasattr(tool, name)}
        super().__init__(tool.name, tool.description, **policy)
        self._tool = tool

    def parameters(self) -> dict[str, Any]:
        return self._tool.schema()["function"].get("parameters") or {"type": "object", "properties": {}}

    async def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        return await self._tool.execute(ctx, **arguments)


def _checked_name(name: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise ValueError(f"a tool's name must be 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}")
    return name
