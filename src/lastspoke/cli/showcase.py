"""The demo's past again, with a little of everything that the inspector can show."""

from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from lastspoke.cli.demo import PAST, QUESTION, SYSTEM, USER
from lastspoke.memory import Memory
from lastspoke.messages.message import Message
from lastspoke.messages.parts import ToolCall

# With no model to learn them, the notes and profiles are written here, after these words.
NOTES = {
    "Please note that I'm allergic to peanuts.": "Is allergic to peanuts.",
    "And I always want an aisle seat.": "Wants an aisle seat.",
    "Quillon Instruments, accounts department.": "Invoices go to Quillon Instruments.",
}
PROFILES = {
    "spring-trip": "Ada likes quiet hotel rooms. A claim for her lost suitcase is open.",
    "allergy": "Ada likes quiet hotel rooms and aisle seats. She is allergic to peanuts.",
    "invoice": "Ada travels for Quillon Instruments. She likes quiet hotel rooms and aisle seats. "
    "She is allergic to peanuts.",
}


class Booking(BaseModel):
    stage: str = "asking"
    hotel: str | None = None
    room: int | None = None
    nights: int | None = None


def store(memory: Memory) -> None:
    for id, (days_ago, lines) in PAST.items():
        time = datetime.now(UTC) - timedelta(days=days_ago)
        chat = memory.conversation(id, user=USER, system=SYSTEM)
        for said, answer in zip(lines[::2], lines[1::2], strict=True):
            with chat.turn({"role": "user", "content": said, "created_at": time}) as turn:
                turn.context()
                if said in NOTES:
                    turn.remember(NOTES[said])
                turn.reply({"role": "assistant", "content": answer, "created_at": time})
        chat.end()
        if id in PROFILES:
            memory.user(USER).set_profile(PROFILES[id])
        memory.flush()

    chat = memory.conversation("today", user=USER, system=SYSTEM, state=Booking, budget=2000)
    with chat.turn(QUESTION) as turn:
        turn.context()
        turn.state.stage, turn.state.hotel, turn.state.room = "offered", "Miradouro", 12
        turn.reply("That was the Hotel Miradouro, room 12. For how many nights?")
    with chat.turn("Three nights. And what became of my suitcase?") as turn:
        turn.context()
        call = ToolCall("call-1", "book", '{"hotel": "Miradouro", "room": 12, "nights": 3}')
        turn.add(Message("assistant", (call,)))
        turn.state.stage, turn.state.nights = "booked", 3
        turn.run(call, lambda key: {"confirmation": "MR-2218"})
        turn.reply("Booked, as MR-2218. I'll chase the airline about claim BG-4471 today.")
    memory.flush()
