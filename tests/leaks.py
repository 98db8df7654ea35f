"""Finds keys that a namespace would keep for good once all its batches have ended."""

import re

# Bounded by the number of tools, workers, consumers and tokens. Decisions go with their `forget` timer.
_LASTING = re.compile(
    r"format|turn|catalog|schemas|stats|groups|group:.*|workers|worker:.*|notices:.*|token.*|timers"
    r"|approvals|approval-turn|consumer-groups|consumers:.*|given:.*|history(:.*)?|unacked.*"
)


def leaked_keys(client, namespace):
    """Call when no batch is unfinished."""
    prefix = f"{namespace}:"
    timers = set(client.zrange(f"{prefix}timers", 0, -1))
    leaked = [f"timer {timer}" for timer in timers if not timer.startswith("forget ")]
    for key in client.scan_iter(f"{prefix}*", count=10_000):
        name = key.removeprefix(prefix)
        forgotten = name.startswith("approval:") and f"forget {name.removeprefix('approval:')}" in timers
        if not (_LASTING.fullmatch(name) or forgotten) and client.pttl(key) == -1:
            leaked.append(name)
    return leaked
