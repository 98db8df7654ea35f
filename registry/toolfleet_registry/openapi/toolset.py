"""Makes the tools of a document."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Unpack

import httpx

from toolfleet_registry.openapi.clients import import_transport
from toolfleet_registry.openapi.definitions import Definitions
from toolfleet_registry.openapi.document import Document, Spec, log
from toolfleet_registry.openapi.endpoint import Endpoint, checked_headers, server_url
from toolfleet_registry.openapi.operations import named_operations
from toolfleet_registry.openapi.tool import OpenAPITool
from toolfleet_registry.tools.policy import PolicyOptions


def openapi_toolset(
    spec: Spec,
    *,
    base_url: str | None = None,
    headers: Mapping[str, str] | None = None,
    client: httpx.AsyncClient | None = None,
    operations: Iterable[str] | None = None,
    **policy: Unpack[PolicyOptions],
) -> list[OpenAPITool]:
    """One tool for each operation of an OpenAPI 3 document: a dict, JSON or YAML text, or a path.

    `base_url` replaces the document's servers. `headers` go with every request, and the model can neither
    see nor override them. `operations` allows only those ids or tool names. `auth`, `approver`, `retries`
    and the other options of `@tool` apply to every tool.
    """
    if client is None:
        import_transport()  # A missing extra shows now, not at the first call.
    elif not isinstance(client, httpx.AsyncClient):
        raise TypeError(f"client must be an httpx.AsyncClient, not {type(client).__qualname__}")
    fixed = checked_headers(headers or {})
    document = Document(spec)
    definitions = Definitions(document)

    @cache
    def endpoint_at(server: str) -> Endpoint:
        endpoint = Endpoint(server, fixed, client, document.key_names)
        if endpoint.url is None and base_url is not None:
            raise ValueError("base_url must be a whole http:// or https:// URL")
        if endpoint.url is None:
            log.warning("the document gives no usable server URL, so calls will fail until base_url is set")
        return endpoint

    tools = []
    for name, operation in named_operations(document, operations).items():
        server = server_url(operation, document.root) if base_url is None else str(base_url)
        tools.append(OpenAPITool(name, operation, document, definitions, endpoint_at(server), **policy))
    return tools
