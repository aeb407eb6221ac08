"""The front desk hands a guest to billing, who answers the same words in the same turn.

python examples/front_desk.py [openai:NAME]
"""

import sys

from pydantic import BaseModel

from lastspoke import Agent, Memory, ScriptedModel, StepKey, ToolCall


class Stay(BaseModel):
    room: int | None = None
    refunded: int = 0


def refund(euros: int, stay: Stay, key: StepKey) -> str:
    """Pays money back to the guest."""
    stay.refunded += euros  # a payment API would be given `key`, so that it pays once
    return f"Refunded {euros} euros to room {stay.room}."


def main() -> None:
    script = ScriptedModel(
        ToolCall("1", "update_state", '{"room": 12}'),
        "Welcome. How can I help?",
        ToolCall("2", "hand_off", '{"agent": "billing"}'),
        ToolCall("3", "refund", '{"euros": 18}'),
        "Sorry about that. The 18 euros are on their way back.",
    )
    model = sys.argv[1] if sys.argv[1:] else script
    billing = Agent(
        model,
        name="billing",
        description="Charges and refunds",
        system="You settle a hotel's bills. Refund what was charged in error.",
        tools=[refund],
        carry="speech",
    )
    desk = Agent(
        model,
        name="desk",
        system="You are a hotel's front desk. Record the room. Leave money to billing.",
        state=Stay,
        builtins=["update_state"],
        handoffs=[billing],
    )
    with Memory(":memory:", embedder=None) as memory:
        chat = memory.conversation(user="ada")
        for line in ("Hello, this is room 12.", "I was charged twice for an 18 euro breakfast."):
            desk.run(chat, line)
        for message in chat.transcript():
            print(f"{message.agent or message.role}: {message.text}")
        print(chat.get_state())


if __name__ == "__main__":
    main()
