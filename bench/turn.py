"""Times the request path for one user who has a long past.

    python bench/turn.py [--db URL] [--messages N]

The database must be empty; by default it is a temporary SQLite file. The messages are random words.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import quantiles

from lastspoke import Memory

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in ("a", "ee", "o", "oo") for c in "dklmnprst"]
SAMPLES = 400


def sentence() -> str:
    return " ".join(random.choices(WORDS, k=random.randint(6, 24)))


def report(name: str, action: Callable[[], object], digits: int = 1) -> None:
    times = []
    for _ in range(SAMPLES):
        start = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - start))
    cuts = quantiles(times, n=20)
    print(f"{name:8} p50 {cuts[9]:5.{digits}f} ms   p95 {cuts[18]:5.{digits}f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description="Times append, recall and a whole turn.")
    parser.add_argument("--db")
    parser.add_argument("--messages", type=int, default=10_000)
    args = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder, Memory(args.db or Path(folder, "b.db")) as memory:
        for _ in range(args.messages // 50):
            past = ({"role": role, "content": sentence()} for role in ["user", "assistant"] * 25)
            memory.conversation(user="ada").append(past)
        memory.flush()
        chat, user = memory.conversation(user="ada", system="Be brief."), memory.user("ada")

        def whole_turn() -> None:
            with chat.turn(sentence()) as turn:
                turn.context().to_openai()
                turn.reply(sentence())

        report("recall", lambda: user.recall(sentence()))
        report("append", lambda: chat.append({"role": "user", "content": sentence()}))
        memory.flush()
        report("turn", whole_turn)


if __name__ == "__main__":
    main()
