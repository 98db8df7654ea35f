"""Tools made from Python functions."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NotRequired, Unpack, get_args, get_type_hints, overload

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from toolfleet_registry.context import RunContext
from toolfleet_registry.execution.processes import Children
from toolfleet_registry.execution.threads import call_either, is_async
from toolfleet_registry.tools.base import RESERVED, BaseTool, invalid_arguments, refuse_reserved
from toolfleet_registry.tools.credentials import as_headers
from toolfleet_registry.tools.policy import PolicyOptions

_INJECTED: dict[str, Callable[[RunContext], Any]] = {
    "ctx": lambda ctx: ctx,
    "__ctx__": lambda ctx: ctx,
    "__state__": lambda ctx: ctx.state,
    "credential": lambda ctx: ctx.credential,
    "auth_headers": lambda ctx: as_headers(ctx.credential) if ctx.credential else {},
}
_NEED_AUTH = ("credential", "auth_headers")


class FunctionTool(BaseTool):
    """A sync or async function as a tool. Pydantic validates arguments against its signature."""

    runs_in_child = True

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        description: str | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> None:
        source = _source(function)
        doc = docstring_parser.parse(inspect.getdoc(source) or "")
        if name is None:
            name = getattr(function, "__name__", None) or source.__name__
            name = type(function).__name__ if name == "__call__" else name
        super().__init__(
            name, (doc.description or "").strip() if description is None else description, **policy
        )
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise TypeError(f"{name} is a generator; a tool returns one result")
        self.function = function
        self._is_async = is_async(function)
        self._children = Children(function) if self.policy.process else None
        self.stoppable = self._is_async or self.policy.process
        self._read_signature(source, {param.arg_name: param.description for param in doc.params})

    def _read_signature(self, source: Callable[..., Any], descriptions: dict[str, str | None]) -> None:
        try:
            hints = get_type_hints(source, localns={"RunContext": RunContext}, include_extras=True)
        except NameError as error:
            raise TypeError(
                f"{self.name}: an annotation can't be resolved from its module: {error}"
            ) from None
        bound = self.function.keywords if isinstance(self.function, partial) else {}
        fields: dict[str, Any] = {}
        self._injected: dict[str, str] = {}
        self._positional: list[str] = []
        self._open = False
        for name, param in inspect.signature(self.function).parameters.items():
            hint = hints.get(name, Any)
            if param.kind is param.POSITIONAL_ONLY:
                self._positional.append(name)
            if param.kind is param.VAR_KEYWORD:
                self._open = True
            elif param.kind is param.VAR_POSITIONAL or name in bound:
                continue
            elif hint is RunContext or RunContext in get_args(hint):
                self._injected[name] = "ctx"
            elif name in _INJECTED and (self.policy.auth or name not in _NEED_AUTH):
                self._injected[name] = name
            else:
                fields[name] = _field(hint, param.default, descriptions.get(name))
        self._reserved = RESERVED.union(self._injected, bound).difference(fields)
        arguments = TypedDict("Arguments", fields)  # type: ignore[misc]
        config = ConfigDict(extra="allow" if self._open else "forbid", allow_inf_nan=False)
        arguments.__pydantic_config__ = config  # type: ignore[attr-defined]
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(arguments)
        except PydanticUserError as error:
            raise TypeError(
                f"{self.name}: a parameter's type can't come from JSON: {error.message}"
            ) from None

    def parameters(self) -> dict[str, Any]:
        schema = self._adapter.json_schema(schema_generator=_Untitled)
        schema.pop("title", None)
        return schema

    def validate(self, encoded: bytes) -> dict[str, Any]:
        try:
            arguments: dict[str, Any] = self._adapter.validator.validate_json(encoded)
        except ValidationError as error:
            raise invalid_arguments(
                (e["loc"], "unknown argument" if e["type"] == "extra_forbidden" else e["msg"])
                for e in error.errors(include_url=False, include_input=False)
            ) from None
        if self._open:
            refuse_reserved(arguments, self._reserved)
        return arguments

    async def warm_up(self) -> None:
        if self._children:
            await self._children.warm_up()

    async def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        if self._children:
            return await self._children.run(ctx, arguments, self._injected, self._positional)
        if self._is_async and not (self._injected or self._positional):
            return await self.function(**arguments)
        return await call_either(bind(self.function, ctx, arguments, self._injected, self._positional))

    async def aclose(self) -> None:
        if self._children:
            self._children.close()

    def replace(self, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> "FunctionTool":
        # Built anew, because `auth` and `process` change how the signature is read and called.
        changed = self._policy_as(name or self.name, policy)
        options: Any = {field: getattr(changed, field) for field in PolicyOptions.__annotations__}
        twin = FunctionTool(self.function, name or self.name, self.description, **options)
        twin.conditions = self.conditions
        return twin

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the plain function."""
        return self.function(*args, **kwargs)


def bind(
    function: Callable[..., Any],
    ctx: RunContext,
    arguments: dict[str, Any],
    injected: dict[str, str],
    positional: list[str],
) -> Callable[[], Any]:
    """`function` with a call's arguments and its injected parameters filled in."""
    kwargs = arguments | {name: _INJECTED[what](ctx) for name, what in injected.items()}
    args = [kwargs.pop(name) for name in positional]
    return partial(function, *args, **kwargs)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _source(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function whose annotations and docstring describe a callable."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isroutine(function) or inspect.isclass(function) or hasattr(function, "__wrapped__"):
        return function
    return type(function).__call__


def _field(hint: Any, default: Any, description: str | None) -> Any:
    if description:
        hint = Annotated[hint, Field(description=description)]
    if default is inspect.Parameter.empty:
        return hint
    info = default if isinstance(default, FieldInfo) else Field(default=default)
    return Annotated[hint, info] if info.is_required() else NotRequired[Annotated[hint, info]]


@overload
def tool(
    function: Callable[..., Any],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **policy: Unpack[PolicyOptions],
) -> FunctionTool: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **policy: Unpack[PolicyOptions]
) -> Callable[[Callable[..., Any]], FunctionTool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a tool: `@tool`, or `@tool(timeout=10, retries=2)`."""
    return partial(FunctionTool, **options) if function is None else FunctionTool(function, **options)
