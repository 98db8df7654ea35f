"""Echo tools for the Berkeley Function Calling Leaderboard's batches, written against the `Tool` protocol."""

import json
import os


class Echo:
    def __init__(self, batch_id, described):
        # One name can have different schemas in different batches.
        self.name, self.description = f"{batch_id}.{described['name']}", described["description"]
        self.described = described

    def schema(self):
        return {"type": "function", "function": self.described | {"name": self.name}}

    async def execute(self, ctx, /, **kwargs):
        return kwargs


with open(os.environ["TOOLFLEET_BFCL"], encoding="utf-8") as lines:
    registry = [Echo(batch["id"], tool) for batch in map(json.loads, lines) for tool in batch["tools"]]
