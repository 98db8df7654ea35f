"""An agent as a tool of another agent."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

from toolfleet_registry.context import RunContext
from toolfleet_registry.execution.threads import is_async
from toolfleet_registry.tools.local import LocalTool
from toolfleet_registry.tools.policy import PolicyOptions

_FORWARDED = ("ctx", "deps", "state", "identity", "session_id", "credential")


class AgentTool(LocalTool):
    """Wraps an object with a sync or async `run(prompt, …)`.

    Parameters of `run` named `ctx`, `deps`, `state`, `identity`, `session_id` or `credential` get the call's.
    """

    def __init__(
        self,
        agent: Any,
        name: str | None = None,
        description: str | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> None:
        if not callable(getattr(agent, "run", None)):
            raise TypeError(f"an agent needs a run(prompt) method, and a {type(agent).__name__} has none")
        own_name = getattr(agent, "name", None) or type(agent).__name__.lower()
        if description is None:
            own = getattr(agent, "description", None)
            description = own if own and isinstance(own, str) else f"Hand a task to the agent {own_name}."
        super().__init__(f"call_{own_name}" if name is None else name, description, **policy)
        self.agent = agent
        self.stoppable = is_async(agent.run)
        self.blocking = not self.stoppable
        signature = inspect.signature(agent.run)
        after_prompt = list(signature.parameters.values())[1:]
        self._forwarded = [parameter for parameter in after_prompt if parameter.name in _FORWARDED]
        try:
            signature.bind("", **{parameter.name: None for parameter in self._forwarded})
        except TypeError as error:
            raise TypeError(f"{self.name}: the agent's run can't be called with a prompt: {error}") from None

    def parameters(self) -> dict[str, Any]:
        prompt = {"type": "string", "description": "The task, with all that the agent needs to know."}
        return {
            "type": "object",
            "properties": {"prompt": prompt},
            "required": ["prompt"],
            "additionalProperties": False,
        }

    def body(self, ctx: RunContext, arguments: dict[str, Any]) -> Callable[[], Any]:
        context = {}
        for parameter in self._forwarded:
            value = ctx if parameter.name == "ctx" else getattr(ctx, parameter.name)
            if value is not None or parameter.default is parameter.empty:
                context[parameter.name] = value
        return partial(self.agent.run, arguments["prompt"], **context)

    def output_of(self, returned: Any) -> Any:
        return getattr(returned, "output", returned)
