"""A real Redis Cluster on loopback: three primaries, each with a replica."""

from redis.crc import key_slot

from tests.processes import RedisServer, free_port, wait_until

SLOTS = 16384


def slot_of(namespace):
    return key_slot(namespace.encode())


class Node(RedisServer):
    def __init__(self, folder, *options):
        self.bus_port = free_port()
        cluster = (
            "--cluster-enabled",
            "yes",
            "--cluster-port",
            self.bus_port,
            "--cluster-node-timeout",
            3000,
        )
        # A replica that has never had a write would not take over, so its primary pings it often.
        replication = ("--repl-diskless-sync-delay", 0, "--repl-ping-replica-period", 1)
        super().__init__(folder, *cluster, *replication, "--cluster-allow-replica-migration", "no", *options)
        self.id = self.cluster("MYID")

    def cluster(self, *arguments):
        return self.client.execute_command("CLUSTER", *arguments)

    @property
    def is_up(self):
        return self.process.poll() is None

    @property
    def replication(self):
        return self.client.info("replication")


class Cluster:
    def __init__(self, folder, *options):
        self.nodes = [Node(folder / f"node-{number}", *options) for number in range(6)]
        try:
            self._form(self.nodes[:3], self.nodes[3:])
        except BaseException:
            self.close()
            raise

    def _form(self, primaries, replicas):
        for number, primary in enumerate(primaries):
            primary.cluster("SET-CONFIG-EPOCH", number + 1)
            primary.cluster("ADDSLOTSRANGE", number * SLOTS // 3, (number + 1) * SLOTS // 3 - 1)
        for node in self.nodes:
            for other in self.nodes:
                if other is not node:
                    node.cluster("MEET", "127.0.0.1", other.port, other.bus_port)
        for primary, replica in zip(primaries, replicas, strict=True):
            wait_until(lambda: primary.id in replica.cluster("NODES"))  # noqa: B023
            replica.cluster("REPLICATE", primary.id)
        wait_until(self._is_whole, 60, "the cluster to form")

    def _is_whole(self):
        return all(
            "cluster_state:ok" in node.cluster("INFO")
            and node.cluster("NODES").count("slave") == 3
            and [len(servers) for _, _, *servers in node.cluster("SLOTS")] == [2, 2, 2]
            for node in self.nodes
        )

    @property
    def primaries(self):
        return [node for node in self.nodes if node.is_up and node.replication["role"] == "master"]

    def owner(self, namespace):
        """The primary that says it has the namespace's slot, or None."""
        for node in self.primaries:
            for first, last, (_, port, *_), *_ in node.cluster("SLOTS"):
                if first <= slot_of(namespace) <= last and port == node.port:
                    return node
        return None

    def move(self, namespace, midway=lambda: None, to=None):
        """Move the namespace's slot to another primary as redis-cli does. `midway` runs after some keys."""
        slot, source = slot_of(namespace), self.owner(namespace)
        target = to or next(node for node in self.primaries if node is not source)
        target.cluster("SETSLOT", slot, "IMPORTING", source.id)
        source.cluster("SETSLOT", slot, "MIGRATING", target.id)

        def move_some():
            keys = source.cluster("GETKEYSINSLOT", slot, 10)
            return keys and source.client.migrate("127.0.0.1", target.port, keys, 0, 30_000)

        move_some()
        midway()
        while move_some():
            pass
        for node in dict.fromkeys((target, source, *self.primaries)):
            node.cluster("SETSLOT", slot, "NODE", target.id)
        return target

    def close(self):
        for node in self.nodes:
            node.kill()
