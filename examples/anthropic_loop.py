"""An agent loop on Anthropic's SDK, whose tool calls run on the fleet.

toolfleet worker shop:registry
ANTHROPIC_API_KEY=... python anthropic_loop.py MODEL "Where is order A-1002?"
"""

import sys

from anthropic import Anthropic
from anthropic.types import MessageParam

from toolfleet import Fleet

MOST_TURNS = 10


def answer(client: Anthropic, fleet: Fleet, model: str, question: str, customer: str) -> str:
    messages: list[MessageParam] = [{"role": "user", "content": question}]
    tools = fleet.tools("anthropic", identity=customer)
    for _ in range(MOST_TURNS):
        reply = client.messages.create(model=model, max_tokens=1024, messages=messages, tools=tools)
        if not any(block.type == "tool_use" for block in reply.content):
            return "".join(block.text for block in reply.content if block.type == "text")
        # The calls run at once. This waits for them all, through retries and approvals.
        # Given the whole reply, it also sees whether the token limit cut a call off.
        results = fleet.run(reply, identity=customer)
        messages.append({"role": "assistant", "content": reply.content})
        messages += results.to_anthropic()
    raise RuntimeError(f"the model was still calling tools after {MOST_TURNS} turns")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with Fleet() as fleet:
        print(answer(Anthropic(), fleet, sys.argv[1], sys.argv[2], customer="customer-7"))
