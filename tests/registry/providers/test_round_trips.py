"""A call that is written to the offered schema reaches the tool, and is judged by the original."""

import json
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from tests.registry.batches import result_of
from tests.registry.providers.acceptance import offered
from toolfleet import tool


class Page(BaseModel):
    size: Annotated[int, Field(alias="page[size]", le=100)]


@tool
def search(page: Page) -> int:
    return page.size


class Lookup:
    """Takes an id or a date, not both."""

    name, description = "crm.lookup", ""

    def schema(self):
        branches = [
            {"properties": {name: {"type": "string"}}, "required": [name]} for name in ("id", "Date<")
        ]
        return {"function": {"name": self.name, "description": "", "parameters": {"oneOf": branches}}}

    async def execute(self, ctx, /, **kwargs):
        return kwargs


@pytest.mark.parametrize(("size", "status"), [(5, "ok"), (500, "invalid")])
async def test_a_stand_in_reaches_a_functions_nested_model(size, status):
    [stand_in] = offered(search.schema(), "gemini")["$defs"]["Page"]["properties"]
    result = await result_of(
        [search], {"functionCall": {"name": "search", "args": {"page": {stand_in: size}}}}
    )
    assert (result.status, result.value) == (status, size if result.ok else None)


async def test_a_flattened_choice_is_still_enforced():
    _, stand_in = offered(Lookup().schema(), "anthropic")["properties"]
    call = {"type": "function_call", "namespace": "crm", "name": "lookup"}
    one = await result_of([Lookup()], call | {"arguments": json.dumps({stand_in: "May"})})
    both = await result_of([Lookup()], call | {"arguments": json.dumps({stand_in: "May", "id": "7"})})
    assert (one.value, both.status) == ({"Date<": "May"}, "invalid")
