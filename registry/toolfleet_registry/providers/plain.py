"""The shape that belongs to no provider: `{"id": ..., "name": ..., "arguments": ...}`."""

from toolfleet_registry.providers.shapes import CallShape, ReplyShape

CALL = CallShape()
CALLS = (CALL,)
REPLY = ReplyShape(holders=("calls",), marks=("role",))

ARGUMENTS = ("arguments", "input", "args")
"""Where a call of any shape may keep its arguments."""

MISPLACED_ARGUMENTS = ("parameters", "params", "kwargs")
"""Where arguments are often put by mistake. A tool's definition has `parameters` too, so none is read."""
