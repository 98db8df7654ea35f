"""A namespace that the released toolfleet writes to."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.processes import TOOLFLEET, RedisServer, Site, Worker, wait_until
from tests.released import unpack_release

TOOLS = "format_1_story:registry"


class OldSite(Site):
    def __init__(self, folder):
        self.redis = RedisServer(folder / "redis")
        super().__init__(self.redis.url, folder)
        shutil.copy(Path(__file__).with_name("format_1_story.py"), folder)
        self._old_env = self.env(lease=1) | {"PYTHONPATH": unpack_release(folder / "release")}

    def old_worker(self, lease=10):
        env = self._old_env | {"TOOLFLEET_LEASE": str(lease)}
        self.workers.append(Worker([*TOOLFLEET, "worker", TOOLS], self.folder / "old.log", env, self.folder))
        return self.workers[-1].wait_ready()

    def kill_old_worker(self, worker):
        worker.kill()
        leases = f"{self.namespace}:workers"
        self.redis.client.zadd(leases, dict.fromkeys(self.redis.client.zrange(leases, 0, -1), 1))
        wait_until(lambda: not self.redis.client.info("clients")["blocked_clients"])

    def old_producer(self, part, **variables):
        command = [sys.executable, "format_1_story.py", part]
        done = subprocess.run(command, env=self._old_env | variables, cwd=self.folder, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    def close(self):
        super().close()
        self.redis.kill()
