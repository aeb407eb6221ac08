"""A LiveKit agent that remembers you from one run to the next. Each argument is typed to it.

    python examples/frameworks/with_livekit.py openai/NAME "I am allergic to walnuts"
    python examples/frameworks/with_livekit.py openai/NAME "Suggest a dessert"

It needs the `livekit` extra, LIVEKIT_API_KEY and LIVEKIT_API_SECRET. For a voice, give the session
its speech models and a room, as you would without memory.
"""

import asyncio
import sys

from livekit.agents import AgentSession, function_tool, inference

from lastspoke import AsyncMemory
from lastspoke.integrations.livekit import MemoryAgent, SessionMemory


@function_tool
async def menu() -> str:
    """Today's desserts."""
    return "Walnut tart, lemon sorbet"


async def main(model: str, *lines: str) -> None:
    async with AsyncMemory("waiter.db") as memory, inference.LLM(model) as llm:
        session = AgentSession(llm=llm, vad=None, turn_handling={"turn_detection": "manual"})
        link = SessionMemory(memory.conversation(user="me"), session)
        past = await link.load()
        await session.start(MemoryAgent(instructions="Be a waiter.", tools=[menu], chat_ctx=past))
        for line in lines:
            await session.run(user_input=line)
            print(session.history.messages()[-1].text_content)
        await session.aclose()
        await link.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
