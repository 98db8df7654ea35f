"""Tools from an OpenAPI 3 document, one for each operation."""

from toolfleet_registry.openapi.tool import OpenAPITool
from toolfleet_registry.openapi.toolset import openapi_toolset

__all__ = ["OpenAPITool", "openapi_toolset"]
