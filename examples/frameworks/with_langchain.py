"""A LangChain agent that remembers you from one run to the next.

    python examples/frameworks/with_langchain.py openai:NAME "I am allergic to walnuts"
    python examples/frameworks/with_langchain.py openai:NAME "Suggest a dessert"

It needs the `langchain` extra, and the model's package and key, such as langchain-openai's.
"""

import sys

from langchain.agents import create_agent

from lastspoke import Memory
from lastspoke.integrations.langchain import MemoryMiddleware


def menu() -> str:
    """Today's desserts."""
    return "Walnut tart, lemon sorbet"


def main(model: str, *lines: str) -> None:
    with Memory("waiter.db") as memory:
        chat = memory.conversation(user="me")
        middleware = [MemoryMiddleware(chat)]
        agent = create_agent(model, [menu], system_prompt="Be a waiter.", middleware=middleware)
        for line in lines:
            print(agent.invoke({"messages": [line]})["messages"][-1].text)
        chat.end()


if __name__ == "__main__":
    main(*sys.argv[1:])
