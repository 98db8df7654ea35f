"""The OpenAPI document, made from the same declarations that serve the routes."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from toolfleet.gateway.call_shapes import CALL_SHAPES
from toolfleet.gateway.operation import EVENTS, JSON, TEXT, Operation
from toolfleet.gateway.problems import MEDIA_TYPE, Problem
from toolfleet.gateway.schemas import describe_models

_PROBLEMS = {
    400: "The body is not JSON.",
    401: "The token is missing, unknown or revoked.",
    403: "The token lacks the scope or may not decide this, or another site's page sent the request.",
    404: "There is none with this id that the token may see.",
    409: "It conflicts with what stands, such as another decision or a key's first batch.",
    413: "The request is past a limit. Nothing was stored.",
    422: "A parameter or field is wrong. `detail` names it.",
    429: "A queue, this token's share, or Redis is full. Nothing was stored. Retry after `Retry-After`.",
    431: "The request's line and headers are past their limit.",
    503: "Redis or a worker is out of reach. Try again after `Retry-After`.",
}
_EVENT = {
    "type": "object",
    "description": "An event, whose data is JSON. A `problem` event has a Problem, and ends it.",
    "properties": {name: {"type": "string"} for name in ("id", "event", "data")},
}
_TOKEN = {"type": "http", "scheme": "bearer", "description": "From `toolfleet token create`."}


def describe(operations: Sequence[Operation]) -> dict[str, Any]:
    sent = [operation.types["body"] for operation in operations if "body" in operation.types]
    answered = [operation.types["return"] for operation in operations if _answers_json(operation)]
    schemas, components = describe_models([*sent, *CALL_SHAPES], [*answered, Problem])
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _operation(operation, schemas)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "toolfleet",
            "version": version("toolfleet"),
            "description": "Submit batches of tool calls, gather their results, and decide approvals. "
            "Times are seconds since 1970.",
        },
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": _TOKEN}},
    }


def _answers_json(operation: Operation) -> bool:
    return operation.media_type == JSON and operation.types["return"] is not NoneType


def _successes(operation: Operation, schemas: dict[Any, Any]) -> dict[str, Any]:
    returned = operation.types["return"]
    responses: dict[str, Any] = {}
    if returned is not NoneType:
        answer = {EVENTS: _EVENT, TEXT: {"type": "string"}}.get(operation.media_type) or schemas[returned]
        responses["200"] = {"description": "OK", "content": {operation.media_type: {"schema": answer}}}
    if returned is NoneType or (
        get_origin(returned) in (Union, UnionType) and NoneType in get_args(returned)
    ):
        responses["204"] = {"description": "There is nothing to send."}
    return responses


def _operation(operation: Operation, schemas: dict[Any, Any]) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(operation.handler) or "").partition("\n\n")
    responses = _successes(operation, schemas)
    for status in _statuses(operation):
        content = {MEDIA_TYPE: {"schema": schemas[Problem]}}
        responses[str(status)] = {"description": _PROBLEMS[status], "content": content}
    described = {
        "operationId": operation.handler.__name__,
        "tags": [_tag(operation)],
        "summary": summary,
        "description": description.replace("\n", " "),
        "security": [{"token": [scope]} for scope in operation.scopes],
        "parameters": _parameters(operation),
        "responses": responses,
    }
    if body := operation.types.get("body"):
        described["requestBody"] = {"required": True, "content": {JSON: {"schema": schemas[body]}}}
    return described


def _tag(operation: Operation) -> str:
    """The name of the module that has the route, such as `batches`."""
    return operation.handler.__module__.rpartition(".")[2]


def _statuses(operation: Operation) -> list[int]:
    statuses = {431, 503, *operation.problems}
    for applies, more in (
        (operation.scopes, (401, 403)),
        ("{" in operation.path, (404, 422)),
        ("query" in operation.types, (422,)),
        ("body" in operation.types, (400, 413, 422)),
    ):
        statuses.update(more if applies else ())
    return sorted(statuses)


def _parameters(operation: Operation) -> list[dict[str, Any]]:
    in_path = {name: {"type": "string", "minLength": 1} for name in re.findall(r"{(\w+)}", operation.path)}
    places: dict[str, Any] = {"path": in_path, "query": {}, "header": operation.headers}
    if query := operation.types.get("query"):
        places["query"] = msgspec.json.schema(query)["$defs"][query.__name__]["properties"]
    return [
        {
            "name": name,
            "in": place,
            "required": place == "path",
            "description": schema.get("description", ""),
            "schema": schema,
        }
        for place, named in places.items()
        for name, schema in named.items()
    ]
