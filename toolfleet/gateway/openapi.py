"""The OpenAPI document, made from the same declarations that serve the routes."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from toolfleet.gateway.operation import EVENTS, JSON, Operation
from toolfleet.gateway.problems import MEDIA_TYPE, Problem

_REFERENCE = "#/components/schemas/{name}"
_PROBLEMS = {
    400: "The body is not JSON.",
    401: "The token is missing, unknown or revoked.",
    403: "The token lacks the scope, or another site's page sent the request.",
    404: "There is none with this id that the token may see.",
    409: "The key names a batch of other calls, or another decision came first.",
    413: "The request is past a limit. Nothing was stored.",
    422: "A parameter or field is wrong. `detail` names it.",
    429: "A queue, or Redis, is full. Nothing was stored. Try again after `Retry-After`.",
    503: "Redis or a worker is out of reach. Try again after `Retry-After`.",
}
_EVENT = {
    "type": "object",
    "description": "An event, whose data is JSON. A `problem` event holds a Problem, and ends it.",
    "properties": {name: {"type": "string"} for name in ("id", "event", "data")},
}
_TOKEN = {"type": "http", "scheme": "bearer", "description": "From `toolfleet token create`."}


def describe(operations: Sequence[Operation]) -> dict[str, Any]:
    models = [Problem]
    for operation in operations:
        models += [operation.types[part] for part in _json_parts(operation)]
    references, components = msgspec.json.schema_components(models, ref_template=_REFERENCE)
    schemas = dict(zip(models, references, strict=True))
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


def _json_parts(operation: Operation) -> list[str]:
    return ["body"] * ("body" in operation.types) + ["return"] * (operation.media_type == JSON)


def _operation(operation: Operation, schemas: dict[Any, Any]) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(operation.handler) or "").partition("\n\n")
    bodies = {part: schemas[operation.types[part]] for part in _json_parts(operation)}
    answer = bodies.get("return", _EVENT if operation.media_type == EVENTS else {"type": "string"})
    responses = {"200": {"description": "OK", "content": {operation.media_type: {"schema": answer}}}}
    for status in _statuses(operation):
        content = {MEDIA_TYPE: {"schema": schemas[Problem]}}
        responses[str(status)] = {"description": _PROBLEMS[status], "content": content}
    described = {
        "operationId": operation.handler.__name__,
        "summary": summary,
        "description": description.replace("\n", " "),
        "security": [{"token": [scope]} for scope in operation.scopes],
        "parameters": _parameters(operation),
        "responses": responses,
    }
    if "body" in bodies:
        described["requestBody"] = {"required": True, "content": {JSON: {"schema": bodies["body"]}}}
    return described


def _statuses(operation: Operation) -> list[int]:
    statuses = {503, *operation.problems}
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
