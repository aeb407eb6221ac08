"""The demo. One process stores an invented user's past, and another answers from it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import cycle
from pathlib import Path

from lastspoke.cli import serving
from lastspoke.cli.options import Target
from lastspoke.cli.output import print_context, say
from lastspoke.errors import InvalidInput
from lastspoke.memory import Memory

USER = "ada"
SYSTEM = "You are a travel agent. Be brief."
QUESTION = "I'm going back to Lisbon. Can you book the hotel I liked?"

# Days ago, and what the user and the assistant said in turn.
PAST = {
    "spring-trip": (
        210,
        [
            "I'm home from Lisbon. The Hotel Miradouro was wonderful, and room 12 was so quiet.",
            "Glad to hear it. I'll ask for room 12 at the Miradouro next time.",
            "The airline lost my suitcase on the way home, though.",
            "I've filed a claim for the suitcase. Its reference is BG-4471.",
        ],
    ),
    "allergy": (
        95,
        [
            "Please note that I'm allergic to peanuts.",
            "Noted. I'll mention it with every meal that I order for you.",
            "And I always want an aisle seat.",
            "Aisle seats from now on.",
        ],
    ),
    "invoice": (
        30,
        [
            "Could you send invoices to my work address?",
            "Of course. Which company name should they carry?",
            "Quillon Instruments, accounts department.",
            "Done. The last invoice has been reissued.",
            "Can I pay by bank transfer as well?",
            "Yes, the account number is at the foot of each invoice.",
        ],
    ),
    "theatre": (
        3,
        [
            "My sister turns forty next month and loves musicals.",
            "There are good seats left for the Saturday matinee.",
            "Two tickets in the stalls, please.",
            "Booked: row F, seats 7 and 8.",
            "Send them to me, it's a surprise.",
            "They are on their way to you alone.",
        ],
    ),
}


def run(keep: Path | None) -> int:
    with _new_file(keep) as path:
        _store(path)
        sys.stdout.flush()
        ask = "import sys; from lastspoke.cli.demo import ask; ask(sys.argv[1])"
        status = subprocess.run(
            [sys.executable, "-P", "-c", ask, str(path)], check=False
        ).returncode
    if keep and not status:
        say(f"\nLook around: lastspoke --db {keep} conversations --user {USER}")
    return status


def serve(keep: Path | None, port: int, model: str | None) -> int:
    from lastspoke.cli import showcase

    serving.require_extra()
    with _new_file(keep) as path:
        with Memory(path) as memory:
            showcase.store(memory)
        say("Stored a past for Ada, an invented user. Both sides of it are scripted.")
        plan = serving.Plan(Target(str(path), None), model, SYSTEM if model else None)
        serving.run(plan, "127.0.0.1", port)
    return 0


@contextmanager
def _new_file(keep: Path | None) -> Iterator[Path]:
    if keep and keep.exists():
        raise InvalidInput(f"{keep} exists already. Give --keep the name of a new file.")
    with tempfile.TemporaryDirectory() as folder:
        yield keep or Path(folder, "demo.db")


def _store(path: Path) -> None:
    with Memory(path) as memory:
        for id, (days_ago, lines) in PAST.items():
            time = datetime.now(UTC) - timedelta(days=days_ago)
            chat = memory.conversation(id, user=USER, system=SYSTEM)
            chat.append(
                {"role": role, "content": line, "created_at": time}
                for role, line in zip(cycle(["user", "assistant"]), lines)
            )
            chat.end()
        memory.flush()
    say(f"Process {os.getpid()} stored {len(PAST)} conversations with Ada, an invented user.")


def ask(path: str) -> None:
    say(f"Process {os.getpid()} reopens the SQLite file. In a new conversation, Ada asks:")
    say(f"\n  {QUESTION}\n")
    with Memory(path) as memory:
        chat = memory.conversation("today", user=USER, system=SYSTEM)
        with chat.turn(QUESTION) as turn:
            print_context(turn.context())
