"""MCP both ways, against the reference servers and the official TypeScript clients."""

import base64
import json
import random
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.gateway.gateways import Gateway
from tests.processes import TOOLFLEET, Site, wait_until
from tests.tools import call
from toolfleet import Image

PACKAGES = {
    "server-everything": "2026.8.31",
    "server-filesystem": "2026.8.31",
    "sdk": "1.32.3",
    "client": "2.6.0",
    "ext-tasks": "0.2.3",
}
PNG = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(100_000)
TOOLS = """
sources:
  - mcp: mcp.json
settings:
  write_file: {approver: pause}
"""


@pytest.fixture(scope="module")
def project(program, tmp_path_factory):
    """A folder with the packages, an mcp.json of both servers, and files for one of them to serve."""
    folder = tmp_path_factory.mktemp("npm")
    pinned = [f"@modelcontextprotocol/{name}@{version}" for name, version in PACKAGES.items()]
    flags = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    subprocess.run([program("npm"), "install", "--prefix", folder, *flags, *pinned], check=True)
    shutil.copy(Path(__file__).with_name("mcp_client.mjs"), folder)
    (folder / "files").mkdir()
    (folder / "files/chart.png").write_bytes(PNG)
    (folder / "files/note.txt").write_text("one\ntwo")
    servers = {
        "everything": {"command": "node_modules/.bin/mcp-server-everything", "args": ["stdio"]},
        "files": {"command": "node_modules/.bin/mcp-server-filesystem", "args": [str(folder / "files")]},
    }
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    (folder / "tools.yaml").write_text(TOOLS)
    return folder


@pytest.fixture(scope="module")
def shop(redis_server, project):
    """A worker on both servers."""
    site = Site(redis_server.url, project)
    try:
        site.worker("tools.yaml")
        yield site
    finally:
        site.close()


@pytest.fixture
def typescript(program, project):
    """`typescript(major, server)` connects a client, and gives a function that sends it one action."""
    with ExitStack() as stack:

        def connect(major, server):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            node = stack.enter_context(
                subprocess.Popen([program("node"), "mcp_client.mjs"], cwd=project, **pipes)
            )

            def act(*action):
                print(json.dumps(action), file=node.stdin, flush=True)
                answer = json.loads(node.stdout.readline())
                assert "error" not in answer, answer["error"]
                return answer["result"]

            act.era = act("connect", major, server)
            return act

        yield connect


def over_stdio(site, **settings):
    return {"command": sys.executable, "args": [*TOOLFLEET[1:], "mcp"], "env": site.env(**settings)}


def over_http(site, **settings):
    gateway = Gateway(site, **settings)
    token = gateway.client("submit").token
    gateway.close_clients()
    return {"url": f"{gateway.url}/mcp", "headers": {"authorization": f"Bearer {token}"}}


def test_the_model_gets_each_kind_of_reply_once_and_no_base64(shop, project):
    picture, note, weather, total, tiny, blob, links = shop.fleet().run(
        [
            call("read_media_file", path=str(project / "files/chart.png")),
            call("read_text_file", path=str(project / "files/note.txt"), head=None),
            call("get-structured-content", location="Chicago"),
            call("get-sum", a="4", b=5.0),
            call("get-tiny-image"),
            call("get-resource-reference", resourceType="Blob", resourceId=2),
            call("get-resource-links", count=1),
        ]
    )
    assert (picture.content, list(picture.media)) == ("[image/png, 100008 bytes]", [Image(PNG, "image/png")])
    assert note.content == "one\ntwo"
    assert json.loads(weather.content) == weather.value["structuredContent"]
    assert total.content == "The sum of 4 and 5 is 9."
    assert tiny.media[0].data.startswith(b"\x89PNG") and len(tiny.content) < 200
    assert blob.media[0].data.startswith(b"Resource 2")
    assert links.value["content"][1]["description"] in links.content
    assert "changed its tools" not in shop.workers[0].log


@pytest.mark.parametrize("major", [1, 2])
def test_a_client_sees_through_the_fleet_what_it_would_see_directly(typescript, shop, project, major):
    served = typescript(major, over_stdio(shop))
    assert served.era == ("legacy" if major == 1 else "modern")
    listed = {tool["name"]: tool for tool in served("list")}
    calls = {
        "everything": [
            ("get-structured-content", {"location": "Chicago"}),
            ("get-tiny-image", {}),
            ("get-annotated-message", {"messageType": "error", "includeImage": True}),
            ("get-resource-links", {"count": 2}),
        ],
        "files": [("read_media_file", {"path": str(project / "files/chart.png")})],
    }
    for name, server in json.loads((project / "mcp.json").read_text())["mcpServers"].items():
        direct = typescript(1, server)
        for tool in direct("list"):
            for key in ("title", "description", "annotations", "outputSchema"):
                assert listed[tool["name"]].get(key) == tool.get(key)
        for one_call in calls[name]:
            theirs, ours = direct("call", *one_call), served("call", *one_call)
            assert {key: ours[key] for key in theirs} == theirs and not ours["isError"]
    assert base64.b64decode(ours["content"][0]["data"]) == PNG


def test_clients_that_came_before_the_workers_are_told_of_their_tools(typescript, site):
    servers = [over_stdio(site), over_http(site)]
    clients = [typescript(major, server) for server in servers for major in (1, 2)]
    assert [client("list") for client in clients] == [[]] * 4
    site.worker()
    for client in clients:
        assert "add" in [tool["name"] for tool in client("toolsFromNotice")]


def test_a_client_at_its_defaults_is_answered_in_time_and_another_process_has_the_result(
    typescript, shop, project
):
    path, fleet = project / "files/asked.txt", shop.fleet()
    write = ("call", "write_file", {"path": str(path), "content": "approved"})
    first = typescript(1, over_stdio(shop))
    first("list")
    waiting = first(*write)
    assert waiting["isError"] and "waiting for approval" in waiting["content"][0]["text"]
    (approval,) = fleet.approvals.pending()
    assert not path.exists()
    approval.approve(by="desk")
    assert not typescript(1, over_stdio(shop))(*write)["isError"]
    assert path.read_text() == "approved" and fleet.approvals.count() == 0


def test_the_official_tasks_client_follows_an_approval(typescript, shop, project):
    path = project / "files/task.txt"
    client = typescript(2, over_http(shop))
    assert client("startTask", "write_file", {"path": str(path), "content": "approved"}) == "task"
    (approval,) = wait_until(shop.fleet().approvals.pending)
    approval.approve(by="desk")
    assert "task.txt" in client("finishTask")["structuredContent"]["content"]
    assert path.read_text() == "approved"
