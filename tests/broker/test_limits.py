"""Bad options, and each default limit just under and just over."""

import json
import resource

import pytest

from tests.processes import free_port, wait_until
from tests.tools import call
from toolfleet import BatchTooLarge, Fleet, FleetFull, FleetUnavailable, FormatTooNew

MIB = 1 << 20


@pytest.fixture
def capped(site):
    """A fleet whose worker can't take more than 2 GiB."""
    resource.prlimit(site.worker().pid, resource.RLIMIT_DATA, (2048 * MIB, 2048 * MIB))
    return site.fleet()


def sized(size, tool="echo"):
    """A call whose arguments are exactly `size` bytes."""
    return call(tool, value="x" * (size - len('{"value":""}')))


@pytest.mark.parametrize(
    "option",
    [
        {"timeout": 0},
        {"timeout": "30"},
        {"retries": -1},
        {"deadline": float("inf")},
        {"identity": 7},
        {"session_id": "\ud800"},
        {"key": ""},
        {"state": []},
        {"state": {"a": object()}},
        {"state": {"a": "x" * MIB}},
        {"then": "tasks.body"},
        {"webhook": "http://127.0.0.1:9/hook"},
        {"timeuot": 3},
    ],
)
def test_a_bad_option_is_refused_by_name_and_nothing_is_stored(site, redis_server, option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        site.fleet().submit([call("echo")], **option)
    assert redis_server.client.keys(f"{site.namespace}:batch:*") == []


def test_calls_a_batch(capped):
    calls = [call("echo" if n % 3 else "shop.lookup", value=n) for n in range(10_001)]
    assert [result.value for result in capped.run(calls[:-1])] == list(range(10_000))
    with pytest.raises(BatchTooLarge, match="10001 calls"):
        capped.submit(calls)


def test_bytes_a_batch(capped):
    calls = [sized(MIB - len("echo"))] * 32
    assert [result.value for result in capped.run(calls)] == [calls[0]["arguments"]["value"]] * 32
    with pytest.raises(BatchTooLarge, match="bytes"):
        capped.submit([*calls[1:], sized(MIB - len("echo") + 1)])


def test_size_and_depth_of_one_calls_arguments(capped):
    deep = [{"name": "echo", "arguments": f'{{"value":{"[" * n}{"]" * n}}}'} for n in (63, 64)]
    fits, over, nests, too_deep = capped.run([sized(MIB), sized(MIB + 1), *deep])
    assert (fits.status, json.dumps(nests.value).count("[")) == ("ok", 63)
    assert (over.status, too_deep.status) == ("invalid", "invalid")
    assert "1048576" in over.content and "64 levels" in too_deep.content


def test_size_of_a_result(capped):
    sizes = [("é", MIB // 2), ("é", MIB // 2 + 1), ("€", MIB), ("x", 100_000_000)]
    fits, *cut = capped.run([call("repeat", text=text, times=times) for text, times in sizes])
    assert (fits.truncated, len(fits.content)) == (False, MIB // 2)
    for result in cut:
        kept, mark = result.content.split("\n")
        assert (result.status, result.truncated, len(set(kept))) == ("ok", True, 1)
        assert mark.startswith("[truncated") and MIB - 4 < len(result.content.encode()) <= MIB


def test_waiting_calls_a_queue(site):
    fleet = site.fleet(max_waiting_calls=100)
    first = fleet.submit([call("echo")] * 99)
    with pytest.raises(FleetFull, match="limit of 100"):
        fleet.submit([call("echo")] * 2)
    last = fleet.submit([call("echo")])
    first.cancel()
    fleet.submit([call("echo")] * 99).cancel()
    last.cancel()


@pytest.mark.parametrize("url", ["redis://:hunter2@127.0.0.1:{}/0", "sentinel://u:hunter2@127.0.0.1:{}/main"])
def test_unreachable_redis_is_one_clear_error_without_the_password(url):
    fleet = Fleet(url.format(free_port()), connect_timeout=0.3)
    with pytest.raises(FleetUnavailable, match=r"can't reach Redis at .*\*\*\*@127.0.0.1") as raised:
        fleet.run([call("echo")])
    assert (
        "hunter2"
        not in f"{raised.getrepr(style='native', chain=True)} {fleet!r} {fleet.settings!r}".replace(url, "")
    )
    fleet.close()


@pytest.mark.parametrize(
    "url", ["localhost", "http://:hunter2@h", "redis://:hunter2/x@h", "redis://:hunter2@h/db"]
)
def test_a_malformed_url_is_refused_without_being_repeated(url):
    with pytest.raises(ValueError, match="malformed") as raised:
        Fleet(url)
    assert "hunter2" not in str(raised.value)


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("TOOLFLEET_CONCURRENCY", "many")
    with pytest.raises(ValueError, match="concurrency"):
        Fleet()


def test_a_newer_format_is_refused_by_name(site, redis_server):
    fleet = site.fleet()
    fleet.run([])
    assert redis_server.client.getset(f"{site.namespace}:format", 3) == "2"
    for ask in (lambda: fleet.submit([call("echo")]), fleet.approvals.pending, fleet.batch("a").wait):
        with pytest.raises(FormatTooNew, match=r"format 3.*up to format 2"):
            ask()
    worker = site.worker(wait=False)
    assert worker.process.wait(60) == 1
    assert "format 3" in worker.log


def test_a_running_worker_stops_when_the_format_moves_on(site, redis_server):
    worker = site.worker()
    redis_server.client.set(f"{site.namespace}:format", 3)
    assert worker.process.wait(60) == 1
    assert "format 3" in worker.log and "Traceback" not in worker.log


def test_approvals_batches_and_decisions_last_as_long_as_the_defaults_say(site, redis_server):
    site.worker()
    fleet, client, day = site.fleet(), redis_server.client, 86_400_000
    batch = fleet.submit([call("refund", order_id="A", amount=500)])
    (approval,) = wait_until(fleet.approvals.pending)
    timers, stored = f"{site.namespace}:timers", f"{site.namespace}:approval:{approval.id}"
    assert client.zscore(timers, f"approval {approval.id}") - int(client.hget(stored, "requested")) == 7 * day
    expiries = f"{site.namespace}:expiries"
    assert client.zscore(expiries, f"batch {batch.id}") is None
    approval.deny(by="desk-1")
    decided = int(client.hget(stored, "decided"))
    assert client.zscore(expiries, f"approval {approval.id}") - decided == 90 * day
    assert client.zscore(expiries, f"batch {batch.id}") - decided == day
