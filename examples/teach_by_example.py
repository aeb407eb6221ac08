"""Teaches a tool's use with a transcript, not rules: how to write an id, and to look before acting.

python examples/teach_by_example.py [openai:NAME]
"""

import json
import sys
from pathlib import Path

from lastspoke import Agent, Context, Memory, ScriptedModel, ToolCall

ORDERS = {"ORD-0042": "packing", "ORD-0007": "shipped"}


def look_up(order: str) -> str:
    """Shows an order."""
    return ORDERS.get(order, "no such order")


def cancel(order: str) -> str:
    """Cancels an order."""
    ORDERS[order] = "cancelled"
    return "cancelled"


def scripted() -> ScriptedModel:
    def imitate(step: int) -> object:
        def reply(context: Context) -> ToolCall:
            shown = [call for message in context.messages for call in message.tool_calls][step]
            return ToolCall(f"call{step}", shown.name, shown.arguments.replace("0315", "0042"))

        return reply

    return ScriptedModel(imitate(0), imitate(1), "Order 42 is cancelled.")


def main() -> None:
    agent = Agent(
        sys.argv[1] if sys.argv[1:] else scripted(),
        system="You help a shop's customers.",
        tools=[look_up, cancel],
        examples=json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8")),
    )
    with Memory(":memory:", embedder=None) as memory:
        chat = memory.conversation(user="ada")
        agent.run(chat, "Please cancel order 42.")
        for message in chat.messages():  # the examples are in no log
            calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
            print(f"{message.role}: {message.text}{' '.join(calls)}")


if __name__ == "__main__":
    main()
