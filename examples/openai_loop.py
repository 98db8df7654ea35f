"""An agent loop on OpenAI's SDK, whose tool calls run on the fleet.

toolfleet worker shop:registry
OPENAI_API_KEY=... python openai_loop.py MODEL "Where is order A-1002?"
"""

import sys
from typing import cast

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam

from toolfleet import Fleet

MOST_TURNS = 10


def answer(client: OpenAI, fleet: Fleet, model: str, question: str, customer: str) -> str:
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": question}]
    tools = fleet.tools("openai", identity=customer)
    for _ in range(MOST_TURNS):
        completion = client.chat.completions.create(model=model, messages=messages, tools=tools)
        reply = completion.choices[0].message
        if not reply.tool_calls:
            return reply.content or ""
        # The calls run at once. This waits for them all, through retries and approvals.
        # Given the whole completion, it also sees whether the token limit cut a call off.
        results = fleet.run(completion, identity=customer)
        messages.append(cast(ChatCompletionMessageParam, reply))  # The SDK takes its own object back.
        messages += results.to_openai()
    raise RuntimeError(f"the model was still calling tools after {MOST_TURNS} turns")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with Fleet() as fleet:
        print(answer(OpenAI(), fleet, sys.argv[1], sys.argv[2], customer="customer-7"))
