import json
import shlex

import pytest

from tests.registry import project_folder
from tests.registry.batches import call, result_of
from tests.registry.mcp_sample import Site
from tests.registry.mcp_scripted import scripted
from toolfleet import ToolfleetError, load_tools

write = project_folder.write


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cr3t-value")
    monkeypatch.delenv("UNSET", raising=False)


def server(*names, **keys):
    command, *args = scripted(*({"name": name} for name in names))
    return {"command": command, "args": args} | keys


def servers(**entries):
    return json.dumps({"mcpServers": entries})


async def environment_of(registry):
    result = await result_of(registry, call("env"))
    await registry.aclose()
    return json.loads(result.content)


async def test_a_clients_file_gives_the_tools_of_its_enabled_servers(write, tmp_path):
    env = {"SHOP": "${SHOP_TOKEN}", "PORT": 8080, "DEBUG": True, "ZONE": "${UNSET:-UTC}"}
    with Site("modern").running() as site:
        file = servers(
            local=server(env=env, autoApprove=["env"], timeout=60000, disabledTools=["Grow ", "gone"]),
            remote={"type": "streamable-http", "url": site.url, "includeTools": ["about"]},
            off={"command": "./absent", "env": {"KEY": "${UNSET}"}, "disabled": True},
        )
        registry = load_tools(write("conf/mcp.json", file))
    assert list(registry) == ["env", "about"]
    seen = await environment_of(registry)
    assert [seen[name] for name in (*env, "cwd")] == ["***", "8080", "true", "UTC", str(tmp_path / "conf")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_an_editors_file_with_comments_reads_the_same(write, tmp_path, encoding):
    path = write(".vscode/mcp.json", "")
    text = """{
    \t// The shop's "own" server
    \t"inputs": [],
    \t"servers": {"shop": {"type": "stdio", "command": COMMAND, /* no args */
    \t\t"env": {"URL": "a://b/*c*/,]", "ROOT": "${workspaceFolder}", "KEY": "${env:SHOP_TOKEN}",},
    \t}},
    }""".replace("COMMAND", json.dumps(shlex.join(scripted())))
    path.write_text(text, encoding=encoding, newline="\r\n")
    seen = await environment_of(load_tools(path))
    assert [seen[name] for name in ("URL", "KEY")] == ["a://b/*c*/,]", "***"]
    assert seen["ROOT"] == seen["cwd"] == str(tmp_path)


def test_a_shared_name_gets_its_servers_name_and_keeps_its_gates(write):
    write("mcp.json", servers(docs=server("read"), code=server()))
    assert list(load_tools("mcp.json")) == ["docs_env", "docs_grow", "read", "code_env", "code_grow"]
    text = """
        sources:
          - mcp: mcp.json
            prefix: x_
            except: env
        settings:
          x_gr*: {approver: pause}
          x_code_grow: {timeout: 3}
        """
    policies = {name: tool.policy for name, tool in load_tools(write("tools.yaml", text)).items()}
    assert {name: (policy.approver, policy.timeout) for name, policy in policies.items()} == {
        "x_docs_grow": ("pause", None),
        "x_read": (None, None),
        "x_code_grow": ("pause", 3),
    }


def test_a_source_can_choose_servers(write):
    write("mcp.json", servers(docs=server(), old={"type": "sse", "url": "http://127.0.0.1:9/sse"}))
    source = "sources:\n  - mcp: mcp.json\n    servers: "
    assert list(load_tools(write("tools.yaml", source + "docs"))) == ["env", "grow"]
    with pytest.raises(ToolfleetError, match=r"tools.yaml:2: .* no server 'doc'; did you mean 'docs'"):
        load_tools(write("tools.yaml", source + "doc"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ('{"mcpServers": {\n/* a\nb */"a": s3cr3t}}', "not valid JSON: Expecting value: line 3"),
        ('{"openapi": "3.1.0"}', 'expected an object "mcpServers"'),
        ('{"mcpServers": {"a": {}, "a": {}}}', "the key 'a' is repeated"),
        (servers(), "no server that is enabled"),
        (servers(a={}), "server 'a': a server needs either a command or a url"),
        (servers(a={"command": "x", "args": "--key s3cr3t"}), "got `str` - at `$.args`"),
        (servers(a={"command": "x", "arg": []}), "did you mean 'args'"),
        (servers(a={"command": "x", "Disabled": True}), "did you mean 'disabled'"),
        (servers(a={"command": "x", "approver": "pause"}), "name this file in a tools.yaml"),
        (servers(a={"command": "x", "envFile": ".env"}), "envFile is not read"),
        (servers(a={"command": "x", "env": {"K": "${input:key}"}}), "use a variable"),
        (servers(a={"command": "x", "env": {"K": "${UNSET}"}}), "the variable UNSET is not set"),
        (servers(a={"type": "sse", "url": "http://127.0.0.1:9/sse"}), "older HTTP+SSE transport"),
        (servers(a={"type": "ws", "url": "http://127.0.0.1:9"}), "type must be stdio or http"),
        (servers(a={"command": "./${SHOP_TOKEN}"}), "server 'a': could not connect"),
    ],
)
def test_a_mistake_names_the_file_and_the_server_and_shows_no_secret(write, text, message):
    with pytest.raises(ToolfleetError, match=r"mcp\.json: ") as raised:
        load_tools(write("mcp.json", text))
    assert message in str(raised.value) and "s3cr3t" not in str(raised.value)
