"""Measures recall through the public API, with default settings.

    python bench/recall.py FOLDER [--keywords-only] [--keep DIR]

FOLDER has a subfolder for each set, and in it a JSON file for each user; docs/recall.md gives the
format. Prints, for each set, the mean share of a question's evidence that is in the top 10 hits and
that reaches the context of a new conversation, and how often unrelated input recalls nothing.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import mean

from lastspoke import Memory

# Model-written input on subjects that the sets are unlikely to hold.
UNRELATED = [
    "What is the melting point of tungsten?",
    "How do I bleed a radiator?",
    "Explain the offside rule in ice hockey.",
    "Which mushrooms are poisonous to sheep?",
    "Who succeeded Justinian as emperor?",
    "My dishwasher shows error E24.",
    "Is a permit needed to keep bees?",
    "How far is Neptune from the sun?",
    "Translate 'umbrella' into Finnish.",
    "When is high tide at Dover?",
    "Can you tune a harpsichord with a fork?",
    "What does a notary charge for an apostille?",
    "The forklift's hydraulics are leaking.",
    "Why do leaves turn red?",
    "How are submarines ventilated?",
    "I lost the key to my padlock.",
    "ok, thanks",
    "Sure, go on.",
    "Hello?",
    "Never mind.",
]


def load(memory: Memory, data: dict) -> None:
    """Named speakers become the user and the assistant, in the order in which they first speak."""
    first = data["conversations"][0]["messages"][0]["speaker"]

    def message(said: dict, time: str) -> dict:
        speaker = said["speaker"]
        who = {"role": speaker}
        if speaker not in ("user", "assistant"):
            who = {"role": "user" if speaker == first else "assistant", "name": speaker}
        return {"id": said["id"], "content": said["text"], "created_at": time, **who}

    for each in data["conversations"]:
        chat = memory.conversation(each["id"], user=data["user"])
        chat.append(message(said, each["started_at"]) for said in each["messages"])
    memory.flush()


def measure(memory: Memory, data: dict) -> dict[str, list[float]]:
    user, chat = memory.user(data["user"]), memory.conversation(user=data["user"])
    ids = {f"{c.id}#{m.seq}": m.id for c in user.conversations() for m in c.messages()}

    def recalled(text: str) -> set[str]:
        pieces = chat.context(text).explain()
        return {ids[p.source] for p in pieces if p.layer == "recall" and p.source in ids}

    top, shown = [], []
    for question in data["questions"]:
        evidence = set(question["evidence"])
        hits = {hit.message.id for hit in user.recall(question["question"])}
        top.append(len(evidence & hits) / len(evidence))
        shown.append(len(evidence & recalled(question["question"])) / len(evidence))
    quiet = [float(not recalled(text)) for text in UNRELATED]
    return {"in top 10": top, "in context": shown, "quiet if unrelated": quiet}


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures recall through the public API.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keywords-only", action="store_true")
    parser.add_argument("--keep", type=Path, help="keep the databases here, to embed only once")
    args = parser.parse_args()
    options = {"embedder": None} if args.keywords_only else {}
    with tempfile.TemporaryDirectory() as scratch:
        for folder in sorted(path for path in args.folder.iterdir() if path.is_dir()):
            results: dict[str, list[float]] = {}
            path = Path(args.keep or scratch, f"{folder.name}.db")
            with Memory(path, background=False, **options) as memory:
                for file in sorted(folder.glob("*.json")):
                    data = json.loads(file.read_text(encoding="utf-8"))
                    load(memory, data)
                    for name, values in measure(memory, data).items():
                        results.setdefault(name, []).extend(values)
            figures = "  ".join(f"{name} {100 * mean(each):.1f}" for name, each in results.items())
            print(f"{folder.name:10} {len(results['in top 10']):4} questions  {figures}")


if __name__ == "__main__":
    main()
