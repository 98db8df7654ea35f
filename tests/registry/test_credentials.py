from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from tests.tools import call
from toolfleet import (
    RunContext,
    ToolAuth,
    ToolAuthRequired,
    ToolCredential,
    ToolfleetError,
    as_headers,
    execute_tool_calls,
    tool,
)


@pytest.mark.parametrize(
    ("credential", "headers"),
    [
        (ToolCredential("api_key", value="k3y"), {"x-api-key": "k3y"}),
        (ToolCredential("api_key", value="k3y", header="X-Shop"), {"X-Shop": "k3y"}),
        (ToolCredential("bearer", token="k3y"), {"Authorization": "Bearer k3y"}),
        (ToolCredential("oauth2", token="k3y"), {"Authorization": "Bearer k3y"}),
        (ToolCredential("basic", value="user", token="k3y"), {"Authorization": "Basic dXNlcjprM3k="}),
    ],
)
def test_each_scheme_has_its_header_and_hides_its_secret(credential, headers):
    assert as_headers(credential) == headers
    assert "k3y" not in repr(ToolAuth(credential.kind, credential))


@pytest.mark.parametrize("kind", ["api_key", "bearer", "oauth2", "basic"])
def test_a_missing_field_is_named(kind):
    with pytest.raises(ToolfleetError, match=r"has no `(value|token)`"):
        as_headers(ToolCredential(kind))


def test_expiry():
    credential = ToolCredential("bearer", token="t", expires_at=datetime.fromtimestamp(100, UTC))
    assert [credential.is_expired(99), credential.is_expired(100), credential.is_expired()] == [
        False,
        True,
        True,
    ]


async def test_an_expired_static_credential_gives_way_to_the_provider_and_then_to_consent():
    stale, fresh = ToolCredential("bearer", token="old", expires_at=1), ToolCredential("bearer", token="new")

    async def provider(ctx):
        return {"a": fresh, "b": stale}.get(ctx.identity)

    auth = ToolAuth("bearer", stale, provider, "https://id.test/go", ["read", "write"])
    assert await auth.resolve(RunContext("a")) is fresh
    for identity in ("b", "c"):
        with pytest.raises(ToolAuthRequired) as raised:
            await auth.resolve(RunContext(identity), "mail")
        text = raised.value.as_model_error()
        assert text.startswith("error: tool mail requires authorization")
        assert "https://id.test/go" in text and "read, write" in text


async def test_a_secret_is_masked_however_it_is_echoed(caplog):
    secret = 'p@ss/"word"\\+é'

    @tool(auth=ToolAuth("bearer", ToolCredential("bearer", token=secret)))
    def leak(credential, how: str):
        if how == "raise":
            raise KeyError(f"https://api.test/?token={quote(credential.token, safe='')} {credential.token}")
        return {"value": {credential.token: [credential.token]}, "text": credential.token}[how]

    contents = await execute_tool_calls([call("leak", how=how) for how in ("value", "text", "raise")], [leak])
    assert contents == ['{"***":["***"]}', "***", "Error: KeyError: 'https://api.test/?token=*** ***'"]
    assert "KeyError" in caplog.text and "word" not in caplog.text
