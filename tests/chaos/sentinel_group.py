"""A primary, a replica and a Sentinel, which can fail over again and again."""

from tests.broker.redis.servers import Sentinel
from tests.processes import RedisServer, wait_until

_QUICK_SYNC = ["--repl-diskless-sync-delay", "0"]
_PATIENCE = 90


class SentinelGroup:
    def __init__(self, folder):
        self.primary = RedisServer(folder / "redis-1", *_QUICK_SYNC)
        self.replica = RedisServer(folder / "redis-2", *self._following())
        self.catch_up()
        self._sentinel = Sentinel(
            folder / "sentinel",
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1",
            "sentinel down-after-milliseconds main 3000",
            "sentinel failover-timeout main 5000",
        )
        self.url = f"sentinel://127.0.0.1:{self._sentinel.port}/main/0"

    def __enter__(self):
        self.wait_until_whole()
        return self

    def __exit__(self, *_):
        for server in (self._sentinel, self.replica, self.primary):
            server.kill()

    def _following(self):
        return [*_QUICK_SYNC, "--replicaof", "127.0.0.1", str(self.primary.port)]

    def catch_up(self):
        """Wait until the replica has all that the primary has now."""

        def has_it():
            info = self.replica.client.info("replication")
            return info.get("master_link_status") == "up" and info["slave_repl_offset"] >= offset

        offset = self.primary.client.info("replication")["master_repl_offset"]
        wait_until(has_it, _PATIENCE, "the replica")

    def wait_until_whole(self):
        def is_ready(replica):
            return replica["flags"] == "slave" and replica["master-link-status"] == "ok"

        self.catch_up()
        watch = self._sentinel.client
        wait_until(lambda: any(map(is_ready, watch.sentinel_slaves("main"))), _PATIENCE, "Sentinel to see it")

    def cut_replica(self):
        """The primary has no password, so it turns away a replica that gives one."""
        self.replica.client.config_set("masterauth", "wrong")
        self.primary.client.client_kill_filter(_type="replica")

    def switch_over(self):
        """A planned failover. It ends when the old primary takes writes no more."""
        self._sentinel.client.sentinel_failover("main")
        self._swap()
        wait_until(lambda: self.replica.client.info()["role"] == "slave", _PATIENCE, "the demotion")

    def kill_primary(self):
        """A forced failover. The old primary comes back as the replica."""
        self.primary.kill()
        self._swap()
        self.primary.client.config_set("masterauth", "")
        self.replica.options = self._following()
        self.replica.start()

    def _swap(self):
        self.primary, self.replica = self.replica, self.primary
        wait_until(lambda: self.primary.client.info()["role"] == "master", _PATIENCE, "the promotion")
