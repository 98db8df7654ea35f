"""LangChain and CrewAI tools. Neither framework is imported: both are known by their shape."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Unpack

import msgspec
from pydantic import BaseModel

from toolfleet_registry.context import RunContext
from toolfleet_registry.errors import ToolError
from toolfleet_registry.execution.rendering import ToolOutput, to_wire
from toolfleet_registry.execution.threads import is_async
from toolfleet_registry.tools.base import BaseTool
from toolfleet_registry.tools.conditions import Step
from toolfleet_registry.tools.function import FunctionTool
from toolfleet_registry.tools.local import LocalTool
from toolfleet_registry.tools.policy import PolicyOptions
from toolfleet_registry.tools.records import name_in_call
from toolfleet_registry.tools.schema_parts import follow_pointer
from toolfleet_registry.tools.validation import RESERVED, ModelValidator, refuse_reserved


class _Validated(dict[str, Any]):
    """Arguments as the tool's model reads them, which is what an approver must see."""

    given: dict[str, Any]
    """As JSON, converted. The framework validates again, and a validator must not apply twice."""


def _read_by(model: type[BaseModel], encoded: bytes, strict: bool | None = None) -> _Validated:
    arguments = _Validated(model.model_validate_json(encoded, strict=strict))
    arguments.given = msgspec.json.decode(encoded)
    return arguments


def _as_given(arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments.given if isinstance(arguments, _Validated) else arguments


class _Adapter(LocalTool):
    def __init__(
        self,
        foreign: Any,
        method: Callable[..., Any],
        schema: Any,
        name: str | None,
        description: str | None,
        policy: PolicyOptions,
    ) -> None:
        super().__init__(
            name or getattr(foreign, "name", None) or type(foreign).__name__,
            (getattr(foreign, "description", None) or "") if description is None else description,
            **policy,
        )
        self.foreign = foreign
        self.stoppable = is_async(method)
        self.blocking = not self.stoppable
        self._method = method
        self._schema = {"type": "object", "properties": {}, **_json_schema(schema)}
        self._model_validator = None
        self._model_fields: dict[str, Any] = {}
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            self._model_fields = schema.model_fields
            self._model_validator = ModelValidator(
                partial(_read_by, schema), self._legal_parameters(), schema.__pydantic_core_schema__
            )
        # Models ignore unknown fields, and LangChain would let one fill a parameter that it injects.
        self._closed = isinstance(schema, type) and not self._schema.get("additionalProperties")

    def parameters(self) -> dict[str, Any]:
        return self._schema

    def validate(self, encoded: bytes) -> dict[str, Any]:
        arguments: dict[str, Any] = (self._model_validator or self._validator).validate(encoded)
        given = _as_given(arguments)
        refused = frozenset(given) if self._closed else RESERVED
        refuse_reserved(given, refused.difference(self._defaults))
        return arguments

    def name_in_call(self, name: str) -> str:
        return name_in_call(name, self._model_fields.get(name))

    def output_of(self, returned: Any) -> Any:
        if _is_a(returned, "crewai", "ToolFailure"):
            raise ToolError(returned.as_agent_message(), returned.retryable, value=returned.details or None)
        if _is_a(returned, "langchain_core", "ToolMessage"):
            text = (
                returned.content if isinstance(returned.content, str) else to_wire(returned.content).decode()
            )
            if returned.status == "error":
                raise ToolError(text, retry=False, value=returned.artifact)
            return returned.content if returned.artifact is None else ToolOutput(text, returned.artifact)
        return returned

    def body(self, ctx: RunContext, arguments: dict[str, Any]) -> Callable[[], Any]:
        return partial(self._method, **_as_given(arguments))


class _LangChainAdapter(_Adapter):
    @cached_property
    def _needs_id(self) -> bool:
        """With an id, LangChain reports artifacts and handled errors, but turns the value into text."""
        tool = self.foreign
        handles_errors = bool(tool.handle_tool_error or tool.handle_validation_error)
        return handles_errors or tool.response_format != "content" or _injects(tool)

    def body(self, ctx: RunContext, arguments: dict[str, Any]) -> Callable[[], Any]:
        tool, arguments = self.foreign, _as_given(arguments)
        if not _is_a(tool, "langchain_core", "BaseTool"):
            return partial(self._method, arguments)
        call_id = (ctx.call_id or ctx.idempotency_key) if self._needs_id else None
        call = {"type": "tool_call", "name": tool.name, "args": arguments, "id": call_id}
        return partial(self._method, call, {"configurable": {"ctx": ctx}})


def from_langchain_tool(
    tool: Any, *, name: str | None = None, description: str | None = None, **policy: Unpack[PolicyOptions]
) -> BaseTool:
    """A tool that has `invoke` or `ainvoke`, which get the arguments as one dict."""
    method = _method(tool, "invoke") if _only_pretends_async(tool) else _method(tool, "ainvoke", "invoke")
    if method is None:
        raise TypeError(f"a LangChain tool has invoke or ainvoke, and a {type(tool).__name__} has neither")
    return _LangChainAdapter(tool, method, _langchain_schema(tool), name, description, policy)


def from_crewai_tool(
    tool: Any, *, name: str | None = None, description: str | None = None, **policy: Unpack[PolicyOptions]
) -> BaseTool:
    """A tool that has `run` or `_run`, which get the arguments as keywords."""
    method = _method(tool, "run", "_run")
    if method is None:
        raise TypeError(f"a CrewAI tool has run or _run, and a {type(tool).__name__} has neither")
    schema = getattr(tool, "args_schema", None) or FunctionTool(_method(tool, "_run") or method).parameters()
    return _Adapter(tool, method, schema, name, description, policy)


def adapt_tool(
    tool: Any, *, name: str | None = None, description: str | None = None, **policy: Unpack[PolicyOptions]
) -> BaseTool:
    """A LangChain or a CrewAI tool, told apart by its methods."""
    if isinstance(tool, BaseTool | Step):
        raise TypeError(f"{tool.name} is a toolfleet tool already; use it as it is")
    if isinstance(tool, type):
        raise TypeError(f"{tool.__name__} is a class; give an instance of it")
    if _method(tool, "invoke", "ainvoke"):
        return from_langchain_tool(tool, name=name, description=description, **policy)
    if _method(tool, "run", "_run"):
        return from_crewai_tool(tool, name=name, description=description, **policy)
    raise TypeError(f"a {type(tool).__name__} has neither invoke (LangChain) nor run or _run (CrewAI)")


def _method(tool: Any, *names: str) -> Callable[..., Any] | None:
    return next((method for name in names if callable(method := getattr(tool, name, None))), None)


def _is_a(value: Any, package: str, name: str) -> bool:
    return any(kind.__name__ == name and kind.__module__.startswith(package) for kind in type(value).__mro__)


def _only_pretends_async(tool: Any) -> bool:
    """Whether `ainvoke` would hand sync code to the loop's default executor, which stuck threads fill."""
    if _is_a(tool, "crewai", "CrewStructuredTool"):
        return not inspect.iscoroutinefunction(tool.func)
    return (
        _is_a(tool, "langchain_core", "BaseTool")
        and not getattr(tool, "coroutine", None)
        and all(method.__module__.startswith("langchain_core.") for method in (tool.ainvoke, tool._arun))
    )


def _langchain_schema(tool: Any) -> Any:
    own, fields = getattr(tool, "args_schema", None), getattr(tool, "args", None)
    if _is_a(tool, "langchain_core", "BaseTool"):
        if own is None and _is_a(tool, "langchain_core", "Tool"):
            return {"properties": fields, "required": list(tool.args), "additionalProperties": False}
        # The public schema hides injected parameters, but loses the model's validators.
        return tool.tool_call_schema if own is None or _injects(tool) else own
    return own or {"properties": fields if isinstance(fields, dict) else {}}


def _injects(tool: Any) -> bool:
    if isinstance(tool.args_schema, dict):
        return False
    return bool(_fields(tool.get_input_schema()) - _fields(tool.tool_call_schema))


def _fields(model: Any) -> set[str]:
    return set(model.model_fields if hasattr(model, "model_fields") else getattr(model, "__fields__", ()))


def _json_schema(schema: Any) -> dict[str, Any]:
    """Of a dict, a Pydantic model or a Pydantic 1 model."""
    if not isinstance(schema, dict):
        schema = schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema.schema()
        if "$ref" in schema:  # A model that refers to itself.
            schema |= follow_pointer(schema, schema.pop("$ref"))
    return dict(schema)
