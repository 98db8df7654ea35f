"""Celery's own chords on a Redis that evicts keys with an expiry: each gets its body or an error."""

import celery
import pytest
import redis
from celery.app.task import Context
from celery.exceptions import ChordError

from tests.leaks import leaked_keys
from tests.processes import RedisServer, Site, wait_until
from tests.shop_celery import make_app
from tests.tools import call
from tests.worker.shops import PREFIXED, revoke, start_shop

REFUND = call("refund", order_id="A", amount=500)


@pytest.fixture
def evicting(tmp_path):
    """A site with no worker yet, on a Redis whose `evict` drops every key that has an expiry."""
    server = RedisServer(tmp_path / "redis", "--maxmemory-policy", "volatile-lru")
    site = Site(server.url, tmp_path)

    def evict():
        server.client.set("cached", 1, ex=60)
        server.client.config_set("maxmemory", 1)
        wait_until(lambda: not any(db["expires"] for db in server.client.info("keyspace").values()))
        server.client.config_set("maxmemory", 0)

    site.client, site.evict = server.client, evict
    yield site
    site.close()
    server.kill()


def closers(site):
    """The chords that have a call waiting to be counted last."""
    timers = site.client.zrange(f"{site.namespace}:timers", 0, -1)
    return [timer.removeprefix("closer ") for timer in timers if timer.startswith("closer ")]


def outcome_of(app, answer):
    return wait_until(lambda: app.backend.get_task_meta(answer.id, cache=False)["result"])


def test_a_stock_chord_that_waits_for_approval_survives_volatile_lru(evicting):
    evicting.worker(runners=1)
    fleet, app, client = evicting.fleet(), make_app(evicting.url, "bodies"), evicting.client
    # The second chord waits on the first one's batches, through their keys.
    groups = []
    for _ in range(2):
        header = [fleet.signature(each, app=app, key=each["name"]) for each in (call("echo"), REFUND)]
        theirs = app.signature("shop.wrap", queue="unserved")
        groups.append(celery.chord([*header, theirs], app.tasks["shop.gather"].s()).delay().parent.id)
    wait_until(lambda: len(closers(evicting)) == 2)
    for group in groups:  # As the user's worker does when its task ends, which sets the expiry again.
        request = Context(id="theirs", group=group, group_index=2, chord=app.signature("shop.gather"))
        app.backend.on_chord_part_return(request, "SUCCESS", None)
    wait_until(lambda: {client.ttl(key) for key in client.keys("celery-taskset-meta-*")} == {-1})
    evicting.evict()
    wait_until(fleet.approvals.pending)[0].approve(by="desk-1")
    wait_until(lambda: client.llen("bodies") == 2)
    assert "cmdstat_select" not in client.info("commandstats")


def test_a_chord_survives_eviction_before_a_worker_takes_it_and_in_a_countdown(evicting):
    fleet, app, client = evicting.fleet(), make_app(evicting.url, "bodies"), evicting.client
    now, later = (fleet.signature(call("echo"), app=app) for _ in range(2))
    celery.chord([now, later.set(countdown=3600, task_id="later")], app.tasks["shop.gather"].s()).delay()
    evicting.evict()
    evicting.worker(runners=1)
    wait_until(lambda: closers(evicting))
    evicting.evict()
    revoke(evicting, "later")
    wait_until(lambda: client.llen("bodies") == 1)


def test_a_chord_whose_keys_are_evicted_fails_once_and_does_not_hang(evicting):
    app, client = make_app(evicting.url, "bodies", result_expires=3), evicting.client
    body = app.tasks["shop.gather"].s().on_error(app.signature("shop.alarm", queue="alarms"))

    def send(header):
        return celery.chord(header, body.clone()).delay()

    # As when a worker of the user's own sends the header, and the size is evicted unseen.
    unsized = send([evicting.fleet().signature(call("echo"), app=app) for _ in range(2)])
    client.expire(f"celery-taskset-meta-{unsized.parent.id}.s", 60)
    evicting.evict()
    evicting.worker(runners=1)
    assert "evicted" in str(outcome_of(app, unsized))

    fleet = evicting.fleet()
    mixed = send([app.tasks["shop.wrap"].s(), *(fleet.signature(REFUND, app=app) for _ in range(2))])
    key = f"celery-taskset-meta-{mixed.parent.id}"
    wait_until(lambda: fleet.approvals.count() == 2 and client.exists(f"{evicting.namespace}:chord:{key}"))
    client.delete(f"{key}.s")  # The user's task has ended, and its part and the size were evicted at once.
    for approval in fleet.approvals.pending():
        approval.approve(by="desk-1")
    assert isinstance(outcome_of(app, mixed), ChordError)
    wait_until(lambda: len(evicting.entries("refund")) == 2)
    wait_until(lambda: not leaked_keys(client, evicting.namespace))
    assert (client.llen("alarms"), client.llen("bodies")) == (2, 1)  # That one is the user's own task.


def outlasting_a_call(site, app, *files, **options):
    """Sends a chord whose own tasks each wait for a file. Returns once its call has ended."""
    first = site.fleet().signature(call("echo", value="private"), app=app, **options)
    first.link(app.signature("shop.wrap", queue="links"))
    header = [first, *(app.tasks["shop.wait_for_file"].si(str(file)) for file in files)]
    body = app.tasks["shop.gather"].s().on_error(app.signature("shop.alarm", queue="alarms"))
    answer = celery.chord(header, body).delay()
    wait_until(lambda: closers(site) and app.backend.client.keys("*links"))
    return answer


def test_a_call_that_ends_first_is_counted_last_and_sends_its_link_once(evicting, tmp_path):
    evicting.worker(runners=1)
    app, client = start_shop(evicting, evicting.url), evicting.client
    answer = outlasting_a_call(evicting, app, tmp_path / "go")
    assert answer.parent.results[0].get(60)["value"] == "private"
    (tmp_path / "go").touch()
    assert answer.get(60) == [["ok", "private"], ["theirs", "waited"]]
    wait_until(lambda: not leaked_keys(client, evicting.namespace))
    assert (client.llen("links"), client.llen("alarms"), len(evicting.entries("body"))) == (1, 0, 1)
    assert not client.keys("*chord*")


def stop_polling(site):
    """Puts the chords' timers a day off, once a worker has subscribed to their changes."""
    client, timers = site.client, f"{site.namespace}:timers"
    wait_until(lambda: client.pubsub_numsub("__redis__:invalidate")[0][1])
    client.eval(
        "for _, timer in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do "
        "redis.call('ZINCRBY', KEYS[1], 86400000, timer) end",
        1,
        timers,
    )


@pytest.mark.parametrize(("db", "conf"), [(0, {}), (3, PREFIXED)], ids=["plain", "prefixed, in another db"])
def test_a_worker_hears_each_of_the_users_tasks_end(evicting, tmp_path, db, conf):
    url = f"{evicting.url[:-1]}{db}"
    client, files = redis.Redis.from_url(url), [tmp_path / "first", tmp_path / "second"]
    first_worker, app = evicting.worker(runners=1), start_shop(evicting, url, **conf)
    answer = outlasting_a_call(evicting, app, *files)
    first_worker.stop()
    wait_until(lambda: not evicting.client.pubsub_numsub("__redis__:invalidate")[0][1])
    evicting.worker(runners=1)  # It has taken none of the chord's messages.
    parts = app.backend.get_key_for_group(answer.parent.id, ".j")

    stop_polling(evicting)
    files[0].touch()
    wait_until(lambda: client.ttl(parts) == -1)
    evicting.evict()

    stop_polling(evicting)
    files[1].touch()
    assert outcome_of(app, answer) == [["ok", "private"], *[["theirs", "waited"]] * 2]


def test_chords_are_polled_where_redis_does_not_say_what_changes(evicting, tmp_path):
    evicting.client.execute_command("ACL", "SETUSER", "default", "-client|tracking")
    worker, app = evicting.worker(runners=1), start_shop(evicting, evicting.url)
    answer = outlasting_a_call(evicting, app, tmp_path / "go")
    wait_until(lambda: "so they are polled" in worker.log)
    (tmp_path / "go").touch()
    assert outcome_of(app, answer) == [["ok", "private"], ["theirs", "waited"]]


def test_a_chord_that_is_evicted_while_no_worker_is_up_fails(evicting, tmp_path):
    worker, app = evicting.worker(runners=1), start_shop(evicting, evicting.url)
    answer = outlasting_a_call(evicting, app, tmp_path / "go")
    worker.stop()  # So that it can't take the expiry off in time.
    (tmp_path / "go").touch()
    wait_until(lambda: evicting.client.keys("celery-taskset-meta-*.j"))
    evicting.evict()
    evicting.worker(runners=1)
    assert isinstance(outcome_of(app, answer), ChordError)
    wait_until(lambda: not leaked_keys(evicting.client, evicting.namespace))
    assert (evicting.client.llen("alarms"), evicting.entries("body")) == (1, [])


def test_a_chord_in_which_nothing_happens_until_its_keys_would_expire_fails(evicting, tmp_path):
    evicting.worker(runners=1)
    app, client = make_app(evicting.url, "unserved", result_expires=3 * 86400), evicting.client
    answer = outlasting_a_call(evicting, app, tmp_path / "never")
    expiries, expiry = f"{evicting.namespace}:expiries", f"chord {closers(evicting)[0]}"
    assert client.zscore(expiries, expiry) / 1000 - client.time()[0] == pytest.approx(3 * 86400, abs=600)

    def fails_when_its_time_is_up():
        client.zadd(expiries, {expiry: 0})  # Each check puts the true time back.
        return client.llen("alarms")

    wait_until(fails_when_its_time_is_up)
    assert isinstance(outcome_of(app, answer), ChordError)


def test_a_call_that_is_erased_before_it_is_counted_reaches_the_body_blank(evicting, tmp_path):
    evicting.worker(runners=1)
    app = start_shop(evicting, evicting.url)
    answer = outlasting_a_call(evicting, app, tmp_path / "go", identity="customer-7")
    evicting.fleet().erase("customer-7")
    (tmp_path / "go").touch()
    assert outcome_of(app, answer) == [["cancelled", None], ["theirs", "waited"]]


def test_a_chord_that_an_erasure_completes_gets_none_of_the_erased_results(evicting):
    evicting.worker(runners=1)
    fleet, app = evicting.fleet(), start_shop(evicting, evicting.url)
    calls = [REFUND, call("echo", value="private"), call("echo", value="private")]
    header = [fleet.signature(each, app=app, identity="customer-7") for each in calls]
    answer = celery.chord(header, app.tasks["shop.gather"].s()).delay()
    wait_until(lambda: closers(evicting) and evicting.client.keys("celery-taskset-meta-*.j"))
    fleet.erase("customer-7")
    assert outcome_of(app, answer) == [["cancelled", None]] * 3
