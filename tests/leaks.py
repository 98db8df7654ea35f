"""Finds keys that a namespace would keep for good once all its batches have ended."""

import re

# Bounded by the number of tools, workers, consumers and tokens.
_LASTING = re.compile(
    r"format|celery-apps|revoked|server|newcomers|large-batches|spent|unique-of:.*|turn|catalog|schemas|stats|expiries|pools|pool-messages|pool:.*|runners|runner:.*"
    r"|notices:.*|tokens|approvals|approval-turn|consumer-groups|consumers:.*|given:.*|history(:.*)?|unacked.*"
)


def leaked_keys(client, namespace):
    """Call when no batch is unfinished."""
    prefix = f"{namespace}:"
    # Each expiry is "KIND SUBJECT", and removes the key "KIND:SUBJECT".
    expiring = {name.replace(" ", ":", 1) for name in client.zrange(f"{prefix}expiries", 0, -1)}
    leaked = [f"timer {timer}" for timer in client.zrange(f"{prefix}timers", 0, -1)]
    for key in client.scan_iter(f"{prefix}*", count=10_000):
        name = key.removeprefix(prefix)
        goes_with = f"batch:{client.get(key)}" if name.startswith("key:") else name
        if not (_LASTING.fullmatch(name) or goes_with in expiring) and client.pttl(key) == -1:
            leaked.append(name)
    return leaked
