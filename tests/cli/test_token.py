import json


def test_a_token_is_printed_once_stored_hashed_listed_and_revoked(site, redis_server):
    secret = site.cli("token", "create", "desk-1", "--scope", "approve").stdout.strip()
    assert secret.startswith("tf_desk-1_")
    stored = redis_server.client.hgetall(f"{site.namespace}:tokens")
    listed = site.cli("token", "list", "--json").stdout
    assert [(each["name"], each["scope"]) for each in json.loads(listed)] == [("desk-1", "approve")]
    assert secret[-48:] not in f"{stored} {listed}"

    again = site.cli("token", "create", "desk-1", "--scope", "submit")
    assert (again.returncode, again.stdout) == (5, "")
    assert redis_server.client.hgetall(f"{site.namespace}:tokens") == stored

    assert [site.cli("token", "revoke", "desk-1").returncode for _ in range(2)] == [0, 4]
    assert "desk-1" not in site.cli("token", "list").stdout


def test_a_bad_name_or_scope_is_refused(site):
    for name, scope, told in (("a\x1b[2J", "submit", "a token's name"), ("shop", "admin", "scope must be")):
        ran = site.cli("token", "create", name, "--scope", scope)
        assert ran.returncode == 2
        assert told in ran.stderr and "\x1b" not in ran.stderr


def test_a_token_has_several_scopes_roles_and_may_delegate(site):
    site.cli("token", "create", "bot", "--role", "legal", "--role", "finance", "--delegate")
    site.cli("token", "create", "lead", "--scope", "operate", "--scope", "approve")
    bot, lead = json.loads(site.cli("token", "list", "--json").stdout)
    assert (bot["scopes"], bot["roles"], bot["delegate"]) == (["approve"], ["finance", "legal"], True)
    assert (lead["scope"], lead["scopes"], lead["delegate"]) == ("operate", ["operate", "approve"], False)
    assert "scope approve" in site.cli("token", "create", "shop", "--scope", "submit", "--delegate").stderr
