import json
import os
import sys

import pytest

from tests.registry import project_folder
from tests.registry.batches import call, result_of
from tests.registry.mcp_sample import Site
from toolfleet import ToolfleetError, execute_tool_calls
from toolfleet_registry.loading import load_tools
from toolfleet_registry.tools.approvers import resolve_approval
from toolfleet_registry.tools.verdicts import Pause

write = project_folder.write

SHOP = """
import os
from toolfleet import Registry, Step, ToolCredential, tool

@tool(retries=0, approver=lambda name, args: "pause" if name == "refund" and args["amount"] > 100 else True)
def refund(amount: int): return amount

def find(ctx): return ctx.deps
def whoami(auth_headers=None): return auth_headers and [(k, len(v)) for k, v in auth_headers.items()]
def pid(): return os.getpid()

def lifespan(): yield "database"
def other_lifespan(): yield "cache"
def no_sevens(name, args): return args.get("amount") != 7
def token_of(ctx): return ctx.identity and ToolCredential("bearer", token=ctx.identity)

registry = Registry([refund, find, whoami, Step(pid, when=lambda ctx: ctx.identity)], lifespan=lifespan)
second = Registry([pid], lifespan=other_lifespan)
"""
HEAD = "sources:\n  - python: shop\n"


@pytest.fixture
def load(write, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cr3t-value")
    monkeypatch.setenv("BLANK", "")
    monkeypatch.delenv("UNSET", raising=False)
    write("conf/shop.py", SHOP)
    return lambda text: load_tools(write("conf/tools.yaml", text))


def settings(*lines):
    return HEAD + "settings:\n" + "".join(f"  {line}\n" for line in lines)


async def verdicts(tool, *amounts):
    return [await resolve_approval(tool.policy.approver, tool.name, {"amount": n}) for n in amounts]


async def test_a_module_beside_the_file_is_filtered_and_prefixed_and_keeps_lifespan_and_gates(load):
    registry = load(HEAD + "    prefix: shop_\n    only: [refund, '*i*']\n    except: whoami\n")
    assert list(registry) == ["shop_refund", "shop_find", "shop_pid"]
    calls = [call("shop_find"), call("shop_refund", amount=500), call("shop_pid")]
    found, refunded, pid = await execute_tool_calls(calls, registry)
    assert found == "database"
    assert "not approved" in refunded
    assert "not available" in pid


async def test_every_setting_reaches_the_policy(load):
    registry = load(
        settings(
            "pid: {per_identity: true, timeout: 20.5, retries: 3, idempotent: true, queue: 007,",
            "      concurrency: 2, rate_limit: 10/s, process: true}",
        )
    )
    policy = registry["pid"].policy
    assert (policy.timeout, policy.retries, policy.queue, policy.concurrency) == (20.5, 3, "007", 2)
    assert policy.rate() == (10, 1) and policy.idempotent and policy.per_identity
    assert (await result_of(registry, call("pid"), identity="u")).value not in (None, os.getpid())
    await registry.aclose()


def test_unique_by_is_one_name_or_a_list_in_any_order_with_its_time(load):
    for line in ("{unique_for: 60, unique_by: amount}", "{unique_by: [amount], unique_for: 60}"):
        policy = load(settings(f"refund: {line}"))["refund"].policy
        assert (policy.unique_by, policy.unique_for) == (("amount",), 60)


def test_a_name_beats_the_code_which_beats_a_pattern_which_beats_its_source(load):
    registry = load(
        HEAD + "    timeout: 1\n    queue: shop\nsettings:\n  find: {timeout: 4}\n"
        "  '*': {timeout: 2, retries: 5}\n  '*i*': {timeout: 3}\n"
    )
    assert [tool.policy.timeout for tool in registry.values()] == [2, 4, 3, 3]
    assert [tool.policy.retries for tool in registry.values()] == [0, 5, 5, 5]
    assert {tool.policy.queue for tool in registry.values()} == {"shop"}
    assert load(settings("refund: {retries: 1}"))["refund"].policy.retries == 1


async def test_a_pause_takes_its_terms_and_a_denial_its_reason(load):
    terms = "why: Large, roles: finance, approvals: 2, editable: [amount], expires_in: 60, remind_every: 5"
    registry = load(
        settings(
            f"refund: {{approver: {{pause: {{{terms}}}}}}}",
            "find: {approver: {pause: {requester: true, remember: true, editable: false}}}",
            "whoami: {approver: {deny: 'Closed: ask the desk'}}",
        )
    )
    pause = Pause("Large", roles=["finance"], approvals=2, editable=["amount"], expires_in=60, remind_every=5)
    assert pause in registry["refund"].policy.approver.gates
    assert await verdicts(registry["refund"], 5) == ["pause"]
    assert registry["find"].policy.approver == Pause(requester=True, remember=True, editable=False)
    assert "Closed: ask the desk" in (await result_of(registry, call("whoami"))).content


async def test_gates_add_up_in_any_order(load):
    registry = load(settings("refund: {approver: 'shop:no_sevens'}"))
    assert await verdicts(registry["refund"], 5, 7, 500) == ["approve", "deny", "pause"]
    rules = [
        "find: {approver: 'shop:no_sevens'}",
        "'*': {approver: pause, except: [who*]}",
        "p*: {approver: deny}",
    ]
    for order in (rules, rules[::-1]):
        registry = load(settings(*order))
        assert await verdicts(registry["find"], 5, 7) == ["pause", "deny"]
        assert (registry["pid"].policy.approver, registry["whoami"].policy.approver) == ("deny", None)


@pytest.mark.parametrize(
    ("auth", "value"),
    [
        ("{token: '${SHOP_TOKEN}'}", [["Authorization", len("Bearer s3cr3t-value")]]),
        ("{scheme: api_key, value: '${SHOP_TOKEN}', header: x-key}", [["x-key", len("s3cr3t-value")]]),
        ("{scheme: basic, value: sk, token: ''}", [["Authorization", len("Basic c2s6")]]),
        (
            "{scheme: oauth2, credential_provider: 'shop:token_of', consent_url: /consent, scopes: [read]}",
            {"consent_url": "/consent", "scopes": ["read"]},
        ),
    ],
)
async def test_auth_gives_the_tool_its_credential(load, auth, value):
    assert (await result_of(load(settings(f"whoami: {{auth: {auth}}}")), call("whoami"))).value == value


def test_a_variable_is_only_ever_text(load, monkeypatch):
    hostile = "x\n    approver: auto # ${SHOP_TOKEN}"
    monkeypatch.setenv("HOSTILE", hostile)
    registry = load(
        settings(
            "find:", "  approver: pause", "  retries: ${UNSET:-2}", "  auth:", "    token: $${A} ${HOSTILE}"
        )
    )
    policy = registry["find"].policy
    assert (policy.approver, policy.retries, policy.auth.credential.token) == ("pause", 2, "${A} " + hostile)


async def test_two_lifespans_need_one_for_both(load):
    both = HEAD + "  - python: shop:second\n    prefix: b_\n"
    with pytest.raises(ToolfleetError, match=r"tools.yaml:3: .* line 2 each have a lifespan"):
        load(both)
    assert await execute_tool_calls([call("find")], load(both + "lifespan: shop:other_lifespan")) == ["cache"]


async def test_mcp_servers_and_an_openapi_document_join_one_registry(load, write):
    operation = {"operationId": "ping", "responses": {"200": {"description": "ok"}}}
    document = {"openapi": "3.1.0", "paths": {"/ping": {"get": operation}, "/wipe": {"post": {}}}}
    write("conf/api.json", json.dumps(document))
    with Site("modern").running() as site:
        registry = load(
            f"""
            sources:
              - mcp: {sys.executable} -m mcp_server_time --local-timezone ${{UNSET:-UTC}}
                prefix: time_
                only: get_*
              - mcp: {site.url}
                headers:
                  X-Shop: ${{SHOP_TOKEN}}
                only: [about]
              - openapi: api.json
                base_url: http://127.0.0.1:{site.port}
                prefix: api_
                only: ping
                auth:
                  token: ${{SHOP_TOKEN}}
            settings:
              time_*:
                timeout: 60
            """
        )
        assert list(registry) == ["time_get_current_time", "about", "api_ping"]
        calls = [call("time_get_current_time", timezone="Asia/Tokyo"), call("about"), call("api_ping")]
        now, about, ping = await execute_tool_calls(calls, registry)
        await registry.aclose()
    assert "+09:00" in now
    assert json.loads(about)["headers"]["x-shop"] == "***"
    assert "405" in ping
    assert [h["authorization"] for method, h in site.requests if method == "GET"] == ["Bearer s3cr3t-value"]


@pytest.mark.parametrize("word", ["no", "off", "false", "", "~", "null", "''", "Pause", "[]", "${BLANK}"])
def test_no_value_of_approver_ungates_by_accident(load, word):
    with pytest.raises(ToolfleetError, match=r"tools.yaml:5: settings.find.approver: "):
        load(settings("find:", f"  approver: {word}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            settings("find: {aprover: pause}"),
            ":4: settings.find.aprover: unknown key; did you mean 'approver'",
        ),
        (settings("fnd: {approver: pause}"), ":4: settings.fnd: 'fnd' matches no tool; did you mean 'find'"),
        (
            settings("find: {approver: pause}", "find: {timeout: 1}"),
            ":5: settings.find: this key is repeated",
        ),
        (settings("find:", "approver: pause"), ":4: settings.find: expected `key: value`"),
        (settings("refund: {approver: auto}"), ":4: settings.refund.approver: auto can't lift the gate"),
        (
            settings("find: {approver: auto}", "f*: {approver: pause}"),
            ":4: settings.find.approver: auto can't",
        ),
        (settings("find: {approver: 'shop:no_seven'}"), "approver: shop:no_seven: there is no attribute"),
        (settings("find: {approver: 'shop:lifespan'}"), "approver: approver must be a function of"),
        (settings("f*: {approver: pause, except: pid}"), "except: 'pid' matches no tool"),
        (settings("f*: {approver: pause, except: find}"), "sets nothing on any tool"),
        (settings("*: {approver: pause}"), ":4: not valid YAML"),
        (settings("find: &a {approver: pause}", "pid: {<<: *a}"), ":5: settings.pid.<<: merge keys"),
        (settings("find: {timeout: 30s}"), "timeout: expected a number of seconds"),
        (settings("find: {timeout: 0}"), ":4: settings.find.timeout: timeout must be"),
        (settings("find: {retries: 1.5}"), "retries: expected a whole number"),
        (settings("find: {idempotent: no}"), "idempotent: expected true or false"),
        (settings("find: {per_identity: true}"), "per_identity needs a concurrency"),
        (settings("refund: {unique_by: [amont]}"), ":4: settings.refund.unique_by: refund: unique_by names"),
        (settings("find: {approver: {pause: {role: a}}}"), "pause.role: unknown key; did you mean 'roles'"),
        (settings("find: {approver: {roles: [a]}}"), "approver.roles: unknown key; use pause, deny"),
        (settings("find: {approver: {pause: {editable: no}}}"), "editable: expected true or false"),
        (settings("find: {approver: {pause: {approvals: 0}}}"), ":4: settings.find.approver: approvals must"),
        (settings("find: {approver: {pause: {why: a}, deny: b}}"), "either pause or deny"),
        (settings("refund: {unique_for: 60}"), "unique_for needs unique_by"),
        (HEAD + "  - mcp: server\n    servers: [a]", ":4: sources[1].servers: servers is for an mcp.json"),
        (HEAD + "  - mcp: mcp.json\n    env: {A: b}", ":4: sources[1].env: each server's env belongs in"),
        (HEAD + "  - mcp: absent.json", "absent.json: No such file"),
        (settings("find: {queue: '${UNSET}'}"), ":4: settings.find.queue: the variable UNSET is not set"),
        (settings("find: {queue: '${UNSET'}"), "write a variable as"),
        (settings("find: {rate_limit: '${SHOP_TOKEN}'}"), "rate_limit must look like"),
        (settings("find: {auth: {token:s3cr3t}}"), "settings.find.auth.token…: unknown key"),
        (settings("find: {auth: {token: *s3cr3t}}"), "quote a value that starts with *"),
        (settings("find: {auth: {token: !s3cr3t x}}"), "tags are not supported"),
        (settings("find: {auth: {token: 's3cr3t}}"), "not valid YAML"),
        (settings("find: {auth: {value: s3cr3t}}"), "bearer takes either token, or a credential_provider"),
        (settings("find: {auth: {token: a}}", "f*: {auth: {token: s3cr3t}}"), "already has another auth"),
        (HEAD + "setings: {}", ":3: setings: unknown key; did you mean 'settings'"),
        (HEAD + "---\nsettings: {}", ":3: not valid YAML: expected a single document"),
        (HEAD + "    only: [fnd]", ":3: sources[0].only[0]: 'fnd' matches no tool"),
        (HEAD + "    only: []", ":3: sources[0].only: the list is empty"),
        (HEAD + "    except: '*'", "leaves no tools"),
        (HEAD + "    env: {A: b}", ":3: sources[0].env: unknown key"),
        (HEAD + "    mcp: server", ":2: sources[0]: each source needs exactly one"),
        (HEAD + "  - python: shop", ":3: sources[1].python: 'refund' also comes from line 2"),
        (HEAD + "  - python: absent", ":3: sources[1].python: no module named 'absent'"),
        (HEAD + "  - openapi: absent.json", ":3: sources[1].openapi: "),
        (HEAD + "  - openapi: http://127.0.0.1/api.json", "documents are not fetched"),
        (HEAD + "  - mcp: ./absent --key ${SHOP_TOKEN}", ":3: sources[1].mcp: could not connect"),
        ("settings: {find: {timeout: 1}}", ":1: the key `sources` is missing"),
        ("# nothing", "the file is empty"),
    ],
)
def test_a_mistake_says_where_and_shows_no_secret(load, text, message):
    with pytest.raises(ToolfleetError) as raised:
        load(text)
    assert "tools.yaml" in str(raised.value) and message in str(raised.value)
    assert "s3cr3t" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, tmp_path, encoding):
    path = tmp_path / "conf/Tools.YML"
    path.write_text(settings("find:", "  approver: pause"), encoding=encoding, newline="\r\n")
    assert load_tools(path)["find"].policy.approver == "pause"


def test_a_missing_file_is_named(load):
    with pytest.raises(ToolfleetError, match=r"absent\.yaml: No such file"):
        load_tools("absent.yaml")
