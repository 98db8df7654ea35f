import os

from tests.tools import call


def test_an_operator_finds_replays_pauses_and_erases(gateway, fleet):
    operator, who = gateway.client("operate"), f"customer-{os.urandom(4).hex()}"
    calls = [call("add", a="x" * 5000), call("strict", until="never"), call("repeat", text="y", times=5000)]
    path = f"/v1/batches/{fleet.run(calls, identity=who).batch_id}/calls"

    first = operator.get("/v1/calls", params={"identity": who, "limit": 2}).json()
    rest = operator.get("/v1/calls", params={"identity": who, "limit": 2, "after": first["next"]}).json()
    listed = first["calls"] + rest["calls"]
    assert [(each["index"], each["truncated"]) for each in listed] == [(2, True), (1, False), (0, True)]
    assert (rest["next"], operator.get(f"{path}/0").json()["arguments"]) == (None, calls[0]["arguments"])
    count = operator.get("/v1/calls/count", params={"identity": who, "status": ["invalid", "timeout"]})
    assert count.json() == {"count": 2, "exact": True}
    assert [operator.get(f"{path}/{index}").status_code for index in (3, "x", -1)] == [404] * 3
    assert operator.get("/v1/calls", params={"status": "broken"}).status_code == 422

    assert operator.post("/v1/tools/strict/pause").status_code == 204
    assert operator.post(f"{path}/1/replay", json={}).status_code == 409
    again = operator.post(f"{path}/1/replay", json={"confirm": True}).json()["batch_id"]
    assert operator.post(f"/v1/batches/{again}/calls/0/cancel").json()["status"] == "cancelled"
    assert operator.post("/v1/tools/strict/resume").status_code == 204
    assert operator.post(f"{path}/0/resolve", json={"note": "Seen"}).json()["resolution"]["note"] == "Seen"
    assert operator.post("/v1/erasures", json={"identity": who}).json()["calls"] == 4

    actions = operator.get("/v1/actions", params={"limit": 6}).json()
    assert {each["by"] for each in actions} == {operator.get("/v1/token").json()["name"]}
    assert [each["type"] for each in actions[:2]] == ["identity.erased", "call.resolved"]
    assert len(operator.get("/v1/status/series", params={"tool": "add"}).json()["points"]) == 60
