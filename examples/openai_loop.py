"""An agent loop on OpenAI's SDK, whose tool calls run on the fleet.

toolfleet worker shop:registry
OPENAI_API_KEY=... python openai_loop.py MODEL "Where is order A-1002?"
"""

import sys

from openai import OpenAI

from toolfleet import Fleet

MOST_TURNS = 10


def answer(client: OpenAI, fleet: Fleet, model: str, question: str, customer: str) -> str:
    messages = [{"role": "user", "content": question}]
    tools = fleet.tools("openai", identity=customer)
    for _ in range(MOST_TURNS):
        reply = client.chat.completions.create(model=model, messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            return reply.content or ""
        # The calls run at once. This waits for them all, through retries and approvals.
        results = fleet.run(reply.tool_calls, identity=customer)
        messages += [reply, *results.to_openai()]
    raise RuntimeError(f"the model was still calling tools after {MOST_TURNS} turns")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with Fleet() as fleet:
        print(answer(OpenAI(), fleet, sys.argv[1], sys.argv[2], customer="customer-7"))
