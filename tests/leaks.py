"""Finds keys that a namespace would keep for good once all its batches have ended."""

import re

# Bounded by the number of tools, workers, consumers and tokens.
_LASTING = re.compile(
    r"format|celery-apps|celery-prefixes|revoked|server|newcomers|large-batches|unique-of:.*|turn|catalog|schemas|stats|expiries|pools|pool-messages|pool-tools|pool:.*|runners|runner:.*"
    r"|notices:.*|tokens|approvals|approval-turn|consumer-groups|consumers:.*|given:.*|history(:.*)?"
    r"|approval-audiences|approval-changes|permissions"
    r"|bounds|events|actions|event-groups|event-group:.*|paused|failure-totals|sizes|admission"
)
# Sorted sets, each of whose members goes with a key of one of these kinds.
_LISTS = {"listing": ("batch", "failures"), "failure-order": ("failures",), "deaths": ("death",)}


def leaked_keys(client, namespace):
    """Call when no batch is unfinished."""
    prefix = f"{namespace}:"
    # Each expiry is "KIND SUBJECT", and removes the key "KIND:SUBJECT".
    expiring = {name.replace(" ", ":", 1) for name in client.zrange(f"{prefix}expiries", 0, -1)}
    leaked = [f"timer {timer}" for timer in client.zrange(f"{prefix}timers", 0, -1)]
    for key in client.scan_iter(f"{prefix}*", count=10_000):
        name = key.removeprefix(prefix)
        goes_with = {name}
        if name.startswith("key:"):
            goes_with = {f"{kind}:{client.get(key)}" for kind in ("batch", "failures")}
        if kinds := _LISTS.get(name.split(":")[0]):
            kept = [{f"{kind}:{member}" for kind in kinds} & expiring for member in client.zrange(key, 0, -1)]
            if not all(kept):
                leaked.append(name)
        elif not (_LASTING.fullmatch(name) or goes_with & expiring) and client.pttl(key) == -1:
            leaked.append(name)
    return leaked
