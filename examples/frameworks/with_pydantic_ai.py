"""A Pydantic AI agent that remembers you from one run to the next.

    python examples/frameworks/with_pydantic_ai.py openai:NAME "I am allergic to walnuts"
    python examples/frameworks/with_pydantic_ai.py openai:NAME "Suggest a dessert"

It needs the `pydantic-ai` extra, and the model's package and key, such as pydantic-ai-slim[openai].
"""

import sys

from pydantic_ai import Agent

from lastspoke import Memory
from lastspoke.integrations.pydantic_ai import MemoryCapability


def menu() -> str:
    """Today's desserts."""
    return "Walnut tart, lemon sorbet"


def main(model: str, *lines: str) -> None:
    with Memory("waiter.db") as memory:
        chat = memory.conversation(user="me")
        capabilities = [MemoryCapability(chat)]
        agent = Agent(model, instructions="Be a waiter.", tools=[menu], capabilities=capabilities)
        for line in lines:
            print(agent.run_sync(line).output)
        chat.end()


if __name__ == "__main__":
    main(*sys.argv[1:])
