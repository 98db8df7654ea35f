"""Far more results of 1 MB than Redis has room for."""

from tests.chaos.rig import Rig
from tests.chaos.test_memory import MIB, fill_past_maxmemory, redis_with


def peak_memory(process):
    with open(f"/proc/{process.pid}/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def test_redis_and_the_worker_stay_within_their_bounds(tmp_path):
    most = 256 * MIB
    with Rig(tmp_path, redis=redis_with(tmp_path, most)) as rig:
        worker, batch, _, _ = fill_past_maxmemory(rig, 1500, most)
        batch.cancel()
        batch.delete()
        rig.until(lambda: rig.fleet.status().workers[0].running == 0, "the worker to report")
        assert rig.fleet.run([{"name": "small"}])[0].ok
        assert rig.redis.client.info("memory")["used_memory_peak"] < 1.5 * most
        assert max(map(peak_memory, worker.processes())) < 300 * MIB


def test_many_runners_that_report_at_once_stay_within_the_bound(tmp_path):
    most = 32 * MIB
    with Rig(tmp_path, redis=redis_with(tmp_path, most)) as rig:
        _, batch, _, _ = fill_past_maxmemory(rig, 96, most, runners=24, concurrency=96)
        client = rig.redis.client
        rig.until(lambda: not client.exists(f"{rig.prefix}admission"), "the runners to hold back")
        assert client.info("memory")["used_memory_peak"] < 1.5 * most
        client.config_set("maxmemory", 8 * most)
        assert {result.status for result in batch.wait(90)} == {"ok"}
