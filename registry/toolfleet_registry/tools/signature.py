"""Reads a function's signature: which parameters a call gives, and which the worker fills in."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NamedTuple, NotRequired, Required, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator, ConfigDict, Field, GetPydanticSchema, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError, PydanticUseDefault, to_json
from typing_extensions import TypedDict, is_typeddict

from toolfleet_registry.context import RunContext
from toolfleet_registry.tools.credentials import as_headers
from toolfleet_registry.tools.docstrings import Docstring, read_docstring
from toolfleet_registry.tools.hints import Hints, description_in, members, parameters_of
from toolfleet_registry.tools.records import name_in_call
from toolfleet_registry.tools.validation import RESERVED

INJECTED: dict[str, Callable[[RunContext], Any]] = {
    "ctx": lambda ctx: ctx,
    "__ctx__": lambda ctx: ctx,
    "__state__": lambda ctx: ctx.state,
    "credential": lambda ctx: ctx.credential,
    "auth_headers": lambda ctx: as_headers(ctx.credential) if ctx.credential else {},
}
_NEED_AUTH = ("credential", "auth_headers")
_NOT_NULL = (bool, int, float, str, list, tuple, dict)
"""Defaults which show that a parameter without an annotation, as in `limit=10`, does not expect None."""


class Signature(NamedTuple):
    """How to validate a function's arguments and call it."""

    adapter: TypeAdapter[Any]
    injected: dict[str, str]
    """For each parameter that the worker fills in, its key in `INJECTED`."""
    positional: list[str]
    reserved: frozenset[str]
    """The names that a call must not pass through `**kwargs`. Empty if the function takes none."""
    unwritten_defaults: dict[str, Any]
    """The defaults that Python fills in, and not the adapter. As text they would come back as strings."""
    aliases: dict[str, str]
    """Each parameter's name in a call."""

    def json_schema(self) -> dict[str, Any]:
        schema = self.adapter.json_schema(schema_generator=_SchemaForModels)
        schema.pop("title", None)
        return schema


def source_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function whose annotations and docstring describe a callable."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isroutine(function) or inspect.isclass(function) or hasattr(function, "__wrapped__"):
        return function
    return type(function).__call__


def docstring_of(function: Callable[..., Any]) -> Docstring:
    """A callable object's is that of its `__call__`, or else of its class."""
    while isinstance(function, partial):
        function = function.func
    source = source_of(function)
    return read_docstring(inspect.getdoc(source if source.__doc__ else function) or "")


def hints_of(function: Callable[..., Any]) -> Hints:
    source = source_of(function)
    receiver = getattr(source, "__self__", function)
    return Hints(source, receiver if isinstance(receiver, type) else type(receiver))


def lacks_receiver(function: Callable[..., Any]) -> bool:
    """Whether this is a method that no instance or class has been bound to."""
    source = source_of(function)
    scope = getattr(source, "__qualname__", "").rpartition(".")[0]
    if inspect.ismethod(source) or not scope or scope.endswith("<locals>"):
        return False
    return any(first.name in ("self", "cls") for first in parameters_of(function)[:1])


def read_signature(
    function: Callable[..., Any], hints: Hints, *, is_method: bool, has_auth: bool
) -> Signature:
    """Raises `TypeError` if a parameter can't come from a call. A method's first parameter is passed over."""
    source = source_of(function)
    described = docstring_of(function).parameters
    parameters = parameters_of(function)[1 if is_method else 0 :]
    bound = set(function.keywords if isinstance(function, partial) else ())
    if is_method or inspect.ismethod(source):
        # `**kwargs` must not bring a second `self`.
        receiver = {it.name for it in parameters_of(getattr(source, "__func__", source))[:1]}
        bound |= receiver - {it.name for it in parameters}
    fields: dict[str, Any] = {}
    injected: dict[str, str] = {}
    unwritten: dict[str, Any] = {}
    extras = None
    for parameter in parameters:
        name = parameter.name
        if parameter.kind is parameter.VAR_POSITIONAL or name in bound:
            continue
        if name in INJECTED and (has_auth or name not in _NEED_AUTH):
            injected[name] = name
            continue
        hint = _hint_of(parameter, hints)
        if parameter.kind is not parameter.VAR_KEYWORD:
            if RunContext in members(hint):
                injected[name] = "ctx"
            elif parameter.kind is not parameter.POSITIONAL_ONLY and _has_no_json_form(parameter.default):
                unwritten[name] = parameter.default
                fields[name] = NotRequired[_field(hint, parameter.empty, described.get(name))]
            else:
                if parameter.annotation is parameter.empty and type(parameter.default) in _NOT_NULL:
                    hint = Annotated[hint, BeforeValidator(_default_for_null)]
                fields[name] = _field(hint, parameter.default, described.get(name))
        elif getattr(get_origin(hint), "__name__", None) == "Unpack":
            unpacked = _unpacked(get_args(hint)[0], hints, described)
            fields |= {key: field for key, field in unpacked.items() if key not in bound}
        else:
            named = {*bound, *(it.name for it in parameters)}
            keywords = [f"{key}: {text}" for key, text in described.items() if key not in named]
            extras = _field(hint, parameter.empty, "\n".join([described.get(name, ""), *keywords]).strip())
    return Signature(
        adapter=_adapter(fields, extras),
        injected=injected,
        positional=[it.name for it in parameters if it.kind is it.POSITIONAL_ONLY],
        reserved=frozenset() if extras is None else RESERVED.union(injected, bound).difference(fields),
        unwritten_defaults=unwritten,
        aliases={name: _alias(name, field) for name, field in fields.items()},
    )


def _hint_of(parameter: inspect.Parameter, hints: Hints) -> Any:
    try:
        return hints.resolve(parameter.annotation)
    except Exception as error:
        # Its module is often imported only for type checkers.
        written = getattr(parameter.annotation, "__forward_arg__", parameter.annotation)
        if re.fullmatch(r"(Optional\[)?[\w.]*\bRunContext(\]| \| None)?", str(written).strip("'\"")):
            return RunContext
        raise TypeError(
            f"the annotation of {parameter.name!r} can't be resolved from its module: {error}. "
            "Arguments are validated against it, so it must exist when the tool is made"
        ) from None


def _has_no_json_form(default: Any) -> bool:
    if default is inspect.Parameter.empty or default is ... or isinstance(default, FieldInfo):
        return False
    if isinstance(default, Iterator):  # Writing it would use it up.
        return True
    try:
        to_json(default)
    except PydanticSerializationError:
        return True
    return False


def _default_for_null(value: Any) -> Any:
    if value is None:
        raise PydanticUseDefault
    return value


def _field(hint: Any, default: Any, documented: str | None) -> Any:
    info = default if isinstance(default, FieldInfo) else None
    if description := description_in(hint) or documented:
        hint = Annotated[hint, Field(description=description)]
    if default is inspect.Parameter.empty:
        return hint
    info = info or Field(default=default)
    return Annotated[hint, info] if info.is_required() else NotRequired[Annotated[hint, info]]


def _alias(name: str, field: Any) -> str:
    hint = get_args(field)[0] if get_origin(field) is NotRequired else field
    return name_in_call(name, FieldInfo.from_annotation(hint))


def _unpacked(keywords: Any, hints: Hints, described: dict[str, str]) -> dict[str, Any]:
    """The keys of `**kwargs: Unpack[keywords]` as fields."""
    if not is_typeddict(keywords):
        raise TypeError(f"**kwargs can unpack only a TypedDict, not {keywords!r}")
    fields = {}
    for name, annotation in keywords.__annotations__.items():
        hint = _hint_of(
            inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD, annotation=annotation), hints
        )
        # With postponed annotations, `__required_keys__` has not seen these two marks.
        required = name in keywords.__required_keys__
        if get_origin(hint) in (Required, NotRequired):
            required, hint = get_origin(hint) is Required, get_args(hint)[0]
        field = _field(hint, inspect.Parameter.empty, described.get(name))
        fields[name] = field if required else NotRequired[field]
    return fields


def _adapter(fields: dict[str, Any], extras: Any) -> TypeAdapter[Any]:
    def with_typed_extras(source: Any, handler: Any) -> Any:
        schema = handler(source)
        typed_dict = handler.resolve_ref_schema(schema)
        typed_dict.update(extra_behavior="allow", extras_schema=handler.generate_schema(extras))
        return schema

    Arguments = TypedDict("Arguments", fields)  # type: ignore[misc]
    arguments: Any = Arguments
    arguments.__pydantic_config__ = ConfigDict(
        extra="forbid" if extras is None else "allow", allow_inf_nan=False
    )
    if extras not in (None, Any):
        arguments = Annotated[arguments, GetPydanticSchema(with_typed_extras)]
    try:
        return TypeAdapter(arguments)
    except PydanticUserError as error:
        raise TypeError(f"a parameter's type can't come from JSON: {error.message}") from None


class _SchemaForModels(GenerateJsonSchema):
    """Leaves out titles, which only repeat names, and keeps what `Annotated` says of a class's fields."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Marks it, so that a reader of the schema alone can tell it from `float | str`."""
        result = super().decimal_schema(schema)
        for branch in result.get("anyOf", ()):
            if branch.get("type") == "string":
                branch["format"] = "decimal"
        return result

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return _described(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return _described(super().dataclass_schema(schema), schema["cls"])

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        result = super().typed_dict_schema(schema)
        if "extras_schema" in schema:
            result["additionalProperties"] = self.generate_inner(schema["extras_schema"]) or True
        return _described(result, schema["cls"]) if "cls" in schema else result


def _described(schema: dict[str, Any], cls: type) -> dict[str, Any]:
    with suppress(NameError):
        for name, hint in get_type_hints(cls, include_extras=True).items():
            if name in schema.get("properties", ()) and (description := description_in(hint)):
                schema["properties"][name].setdefault("description", description)
    return schema
