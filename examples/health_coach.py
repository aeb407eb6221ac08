"""A coach whose prompt is made for each user, and stays the same whichever process answers.

python examples/health_coach.py [openai:NAME]
"""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pydantic import BaseModel

from lastspoke import Agent, Memory, ScriptedModel, User


class Health(BaseModel):
    goal: str = "to stay well"
    steps_today: int = 0


def system(user: User) -> str:
    health = user.get_state()
    return f"You coach {user.id}, who wants {health.goal} and began at {health.steps_today} steps."


def handle(path: Path, text: str) -> str:
    """One request. It keeps nothing, not even the agent."""
    model = sys.argv[1] if sys.argv[1:] else ScriptedModel("Well done, keep going.")
    with Memory(path, embedder=None) as memory:
        chat = memory.conversation("today", user="ada")
        answer = Agent(model, system=system, user_state=Health).run(chat, text)
        return f"process {os.getpid()} | {chat.info().system} | {answer.text}"


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1) as one,
        ProcessPoolExecutor(1) as other,
    ):
        path = Path(folder, "coach.db")
        for n, text in enumerate(["Morning!", "I went for a walk.", "And another.", "Enough?"]):
            with Memory(path, embedder=None) as memory:  # as her watch would, meanwhile
                memory.user("ada", state=Health).update_state(
                    goal="to run 5 km", steps_today=n * 3000
                )
            print((one, other)[n % 2].submit(handle, path, text).result())


if __name__ == "__main__":
    main()
