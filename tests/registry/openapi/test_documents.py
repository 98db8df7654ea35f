import json
import sys

import pytest

from tests.registry.openapi.apis import INTEGER, Api, body, document, operation, record
from toolfleet import ToolfleetError
from toolfleet_registry.openapi import openapi_toolset

YAML = """\
openapi: 3.0
servers: [{url: "https://api.test"}]
x-shared: &shared {in: query}
paths:
  /x:
    get:
      operationId: op
      summary: Café
      parameters:
        - <<: *shared
          name: on
          schema: {enum: [on, NO, 2024-01-02, 12:30, 010, 1e3, 1_0, =, true, ~]}
        - <<: *shared
          name: by
          schema: {properties: {200: {type: string}, 1.10: {}, null: {}}}
      responses:
        200: {content: {application/json: {}}}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_load_as_editors_save_them(tmp_path, encoding, newline):
    (tmp_path / "a.yml").write_text(YAML, encoding, newline=newline)
    text = json.dumps(operation(summary="Café"), indent="\t", ensure_ascii=False)
    (tmp_path / "a.json").write_text(text, encoding, newline=newline)
    for spec in (tmp_path / "a.yml", str(tmp_path / "a.json"), "\ufeff" + YAML, "\ufeff" + text):
        [tool] = openapi_toolset(spec)
        assert (tool.name, tool.description, tool.method, tool.path) == ("op", "Café", "GET", "/x")


async def test_yaml_is_read_by_the_rules_of_1_2():
    api = Api(YAML)
    choices = ["on", "NO", "2024-01-02", "12:30", 10, 1000.0, "1_0", "=", True, None]
    assert api.schema["properties"]["on"]["enum"] == choices
    assert list(api.schema["properties"]["by"]["properties"]) == ["200", "1.10", "null"]
    assert (await api.sent({"on": "NO"})).url.query == b"on=NO"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))


async def test_references_resolve_from_the_file_that_holds_them(tmp_path):
    item = {"post": {"operationId": "op", "requestBody": body({"$ref": "../my%20models.json#/a~1b"})}}
    fields = {"own": {"$ref": "#/Own"}, "main": {"$ref": "api.json#/components/schemas/Own"}}
    files = {
        "api.json": document({"/x": {"$ref": "./paths/x.yaml"}}, schemas={"Own": {"type": "boolean"}}),
        "paths/x.yaml": item,
        "my models.json": {"a/b": record(**fields), "Own": INTEGER},
    }
    write(tmp_path, files)
    api = Api(tmp_path / "api.json")
    await api.sent({"own": 1, "main": True})
    refusal = await api.refusal({"own": True, "main": 1})
    assert "own: " in refusal and "main: " in refusal


def test_references_do_not_leave_the_documents_folder(tmp_path, caplog):
    targets = ["../private.json", str(tmp_path / "private.json"), "link.json"]
    fields = {f"f{n}": {"$ref": target} for n, target in enumerate(targets)}
    spec = operation("post", requestBody=body(record(**fields)))
    write(tmp_path, {"private.json": {"description": "hidden"}, "api/api.json": spec})
    (tmp_path / "api/link.json").symlink_to(tmp_path / "private.json")
    assert list(Api(tmp_path / "api/api.json").schema["$defs"].values()) == [{}, {}, {}]
    assert caplog.text.count("outside the document's folder") == 3


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ({"swagger": "2.0", "paths": {}}, {}, "Swagger 2.0.*convert it"),
        ("openapi: 4.0.0", {}, "3.0, 3.1 and 3.2 are supported"),
        ("title: a shopping list", {}, "not an OpenAPI document"),
        ('{"openapi": ', {}, "not valid JSON.*line 1"),
        ("openapi: 3.1.0\npaths: [", {}, "not valid YAML"),
        ("https://api.test/openapi.json", {}, "not fetched"),
        ("absent.yaml", {}, "absent.yaml"),
        (b"{}", {}, "not bytes"),
        (operation(), {"base_url": "api.test"}, "base_url must be"),
        (operation(), {"headers": {"X-Key": "a\nb"}}, "X-Key"),
        (operation(), {"operations": "op"}, "not one string"),
        (operation(), {"client": object()}, "httpx.AsyncClient"),
        (operation(), {"process": True}, "process=True"),
        (operation(), {"aprover": "pause"}, "aprover"),
    ],
)
def test_bad_input_names_its_cause(spec, options, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        openapi_toolset(spec, **options)


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx_aiohttp", None)
    with pytest.raises(ToolfleetError, match=r"pip install.*openapi"):
        openapi_toolset(operation())
