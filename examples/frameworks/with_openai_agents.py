"""An agent of the OpenAI Agents SDK that remembers you from one run to the next.

    python examples/frameworks/with_openai_agents.py NAME "I am allergic to walnuts"
    python examples/frameworks/with_openai_agents.py NAME "Suggest a dessert"

It needs the `openai-agents` extra and OPENAI_API_KEY.
"""

import asyncio
import sys

from agents import Agent, function_tool

from lastspoke import AsyncMemory
from lastspoke.integrations.openai_agents import run


@function_tool
def menu() -> str:
    """Today's desserts."""
    return "Walnut tart, lemon sorbet"


async def main(model: str, *lines: str) -> None:
    agent = Agent("waiter", instructions="Be a waiter.", model=model, tools=[menu])
    async with AsyncMemory("waiter.db") as memory:
        chat = memory.conversation(user="me")
        for line in lines:
            print((await run(agent, line, chat)).final_output)
        await chat.end()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
