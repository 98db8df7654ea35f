import asyncio

import pytest
import redis

from tests.broker.redis.servers import Sentinel
from tests.processes import wait_until
from toolfleet_broker.redis.address import Address
from toolfleet_broker.settings import Settings


async def test_connections_leave_a_primary_that_was_replaced_while_it_still_answers(start):
    old = start("--repl-diskless-sync-delay", 0)
    new = start("--replicaof", "127.0.0.1", old.port)
    wait_until(lambda: new.client.info()["master_link_status"] == "up")
    # So that Sentinel can neither demote it nor drop its connections.
    old.client.execute_command("ACL", "SETUSER", "default", "-client|kill", "-slaveof", "-replicaof")
    sentinel = start(f"sentinel monitor main 127.0.0.1 {old.port} 1", kind=Sentinel)
    wait_until(
        lambda: any(it["master-link-status"] == "ok" for it in sentinel.client.sentinel_slaves("main"))
    )

    address = Address.of(Settings(url=f"sentinel://127.0.0.1:{sentinel.port}/main", connect_timeout=30))
    blocking, listening = redis.Redis(connection_pool=address.pool()), address.connection()
    assert blocking.info()["tcp_port"] == old.port
    await listening.send_command("SUBSCRIBE", "news")
    await listening.read_response()

    sentinel.client.sentinel_failover("main")
    with pytest.raises(redis.ConnectionError):
        await asyncio.wait_for(listening.read_response(), 60)
    wait_until(lambda: port_of(blocking) == new.port)
    assert old.client.info()["role"] == "master"


def port_of(client):
    try:
        return client.info()["tcp_port"]
    except redis.ConnectionError:
        return None
