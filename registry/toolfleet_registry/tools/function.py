"""Tools made from Python functions."""

import copy
import inspect
from collections.abc import Callable
from functools import cached_property, partial
from types import MethodType
from typing import Any, Concatenate, Generic, Protocol, Self, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from toolfleet_registry.context import RunContext
from toolfleet_registry.execution.materializing import SCALARS, amaterialize
from toolfleet_registry.execution.processes import Children
from toolfleet_registry.execution.threads import is_async
from toolfleet_registry.tools.iterables import eagerly
from toolfleet_registry.tools.local import LocalTool
from toolfleet_registry.tools.policy import PolicyOptions
from toolfleet_registry.tools.signature import (
    INJECTED,
    docstring_of,
    hints_of,
    lacks_receiver,
    read_signature,
    source_of,
)
from toolfleet_registry.tools.validation import ModelValidator, refuse_reserved

Params = ParamSpec("Params", default=...)
Returned = TypeVar("Returned", default=Any, covariant=True)
_Params = ParamSpec("_Params")
_Returned = TypeVar("_Returned")
_Receiver = TypeVar("_Receiver")


class FunctionTool(LocalTool, Generic[Params, Returned]):
    """A sync or async function as a tool. Pydantic validates arguments against its signature."""

    runs_in_child = True
    needs_repair = False

    def __init__(
        self,
        function: Callable[Params, Returned],
        name: str | None = None,
        description: str | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> None:
        given: Any = function
        function = given.__func__ if type(given) in (classmethod, staticmethod) else given
        source = source_of(function)
        if name is None:
            name = getattr(function, "__name__", None) or source.__name__
            name = type(function).__name__ if name == "__call__" else name
        if description is None:
            description = docstring_of(function).description
        super().__init__(name, description, **policy)
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise TypeError(f"{name} is a generator; a tool returns one result")
        self.function: Callable[Params, Returned] = function
        self._binds_to_class = isinstance(given, classmethod)
        self._is_static = isinstance(given, staticmethod)
        self.unbound = self._binds_to_class or (not self._is_static and lacks_receiver(function))
        """Whether this is a method as its class holds it, which only `instance.method` makes callable."""
        self._is_async = is_async(function)
        self._hints = hints_of(function)
        self._prepare()

    def _prepare(self) -> None:
        """Set what depends on the policy."""
        try:
            self._signature = read_signature(
                self.function, self._hints, is_method=self.unbound, has_auth=bool(self.policy.auth)
            )
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        self.unwritten_defaults = self._signature.unwritten_defaults
        for cached in ("_model_validator", "_defaults"):
            vars(self).pop(cached, None)
        self._children = Children(self.function) if self.policy.process else None
        self.stoppable = self._is_async or self.policy.process
        self.blocking = not self.stoppable
        needs_binding = self._signature.injected or self._signature.positional
        self._is_plain_coroutine = self._is_async and not (needs_binding or self._children)

    def parameters(self) -> dict[str, Any]:
        return self._signature.json_schema()

    @cached_property
    def _model_validator(self) -> ModelValidator:
        adapter = self._signature.adapter
        validate = eagerly(adapter.validator.validate_json, adapter.core_schema)
        return ModelValidator(validate, self.parameters(), adapter.core_schema)

    def validate(self, encoded: bytes) -> dict[str, Any]:
        arguments: dict[str, Any] = self._model_validator.validate(encoded)
        if reserved := self._signature.reserved:
            refuse_reserved(arguments, reserved)
        return arguments

    def name_in_call(self, name: str) -> str:
        return self._signature.aliases.get(name, name)

    async def warm_up(self) -> None:
        if self._children:
            await self._children.warm_up()

    def body(self, ctx: RunContext, arguments: dict[str, Any]) -> Callable[[], Any]:
        injected, positional = self._signature.injected, self._signature.positional
        if self._children:
            return partial(self._children.run, ctx, arguments, injected, positional)
        return bind(self.function, ctx, arguments, injected, positional)

    async def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        if not self._is_plain_coroutine:
            return await super().invoke(ctx, arguments)
        # The commonest kind, spared two layers of calls.
        function: Callable[..., Any] = self.function
        returned = await function(**arguments)
        return returned if type(returned) in SCALARS else await amaterialize(returned, ctx.max_result_bytes)

    async def aclose(self) -> None:
        if self._children:
            self._children.close()

    def replace(self, *, name: str | None = None, **policy: Unpack[PolicyOptions]) -> Self:
        twin = super().replace(name=name, **policy)
        twin._prepare()
        twin._check_policy()  # `auth` can turn an argument into an injected parameter.
        return twin

    def __call__(self, /, *args: Params.args, **kwargs: Params.kwargs) -> Returned:
        """Call the plain function."""
        return self.function(*args, **kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        # A method whose first parameter has an unusual name shows itself only now.
        defined_here = getattr(self.function, "__qualname__", "") == f"{owner.__qualname__}.{name}"
        if defined_here and not (self.unbound or self._is_static):
            self.unbound = True
            self._prepare()

    # For type checkers, in order: a class method, an unbound one, a bound one, and a static one.
    @overload
    def __get__(  # type: ignore[misc]
        self: Callable[Concatenate[type[_Receiver], _Params], _Returned],
        instance: object,
        owner: type[_Receiver],
        /,
    ) -> "FunctionTool[_Params, _Returned]": ...
    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Callable[Concatenate[_Receiver, _Params], _Returned],
        instance: _Receiver,
        owner: type | None = None,
        /,
    ) -> "FunctionTool[_Params, _Returned]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> Self: ...
    def __get__(self, instance: Any, owner: Any = None, /) -> Any:
        """Bind a method, as Python would have bound the plain function."""
        receiver = (owner or type(instance)) if self._binds_to_class else instance
        if receiver is None or not self.unbound:
            return self
        bound = copy.copy(self)
        bound.function = MethodType(self.function, receiver)
        bound.unbound = False
        bound._children = Children(bound.function) if self.policy.process else None
        return bound


def bind(
    function: Callable[..., Any],
    ctx: RunContext,
    arguments: dict[str, Any],
    injected: dict[str, str],
    positional: list[str],
) -> Callable[[], Any]:
    """`function` with a call's arguments and its injected parameters filled in."""
    kwargs = arguments | {name: INJECTED[what](ctx) for name, what in injected.items()}
    args = [kwargs.pop(name) for name in positional]
    return partial(function, *args, **kwargs)


class _Decorator(Protocol):
    def __call__(self, function: Callable[_Params, _Returned], /) -> FunctionTool[_Params, _Returned]: ...


@overload
def tool(
    function: Callable[_Params, _Returned],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **policy: Unpack[PolicyOptions],
) -> FunctionTool[_Params, _Returned]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **policy: Unpack[PolicyOptions]
) -> _Decorator: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a tool: `@tool`, or `@tool(timeout=10, retries=2)`."""
    return partial(FunctionTool, **options) if function is None else FunctionTool(function, **options)
