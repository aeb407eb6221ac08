"""Converts LoCoMo, REALTALK and BEAM 100K to the folder that bench/recall.py reads.

    python bench/convert.py FOLDER [--locomo CLONE] [--realtalk CLONE] [--beam CLONE]

Each CLONE is a Git clone of that set's repository on GitHub, with its history, since files are read
at a fixed commit: snap-research/locomo, danny911kr/REALTALK and mohammadtavakoli78/BEAM. Mind their
licences; LoCoMo's is not for commercial use.

The questions and evidence labels are their authors'. Questions that have no evidence, or are meant
to have no answer, are left out. Malformed evidence ids are repaired where that is obvious, and the
caption of an image is added to its message's text.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

Json = dict[str, Any]

UNANSWERABLE = ("adversarial", "abstention")
BEAM_USERS = 20
BEAM_ANSWERS = ("answer", "ideal_answer", "ideal_summary", "expected_compliance")
EVIDENCE = re.compile(r"D?[: ]?(\d+)[:;](\d+)(?:-D(\d+):(\d+))?")


@dataclass(frozen=True)
class Clone:
    path: Path
    commit: str

    def read(self, file: str) -> Any:
        return json.loads(self._git("show", f"{self.commit}:{file}"))

    def files(self, folder: str) -> list[str]:
        return self._git("ls-tree", "--name-only", self.commit, f"{folder}/").splitlines()

    def _git(self, *arguments: str) -> str:
        command = ["git", "-C", str(self.path), *arguments]
        done = subprocess.run(command, capture_output=True, encoding="utf-8")
        if done.returncode:
            sys.exit(f"Cannot read commit {self.commit[:7]} in {self.path}: {done.stderr.strip()}")
        return done.stdout


def locomo(clone: Clone) -> Iterator[Json]:
    categories = ["multi-hop", "temporal", "open-domain", "single-hop", "adversarial"]
    for sample in clone.read("data/locomo10.json"):
        conversations = sessions(sample["conversation"], "text", "%I:%M %p on %d %B, %Y")
        yield dialogue(sample["sample_id"], conversations, sample["qa"], categories)


def realtalk(clone: Clone) -> Iterator[Json]:
    categories = ["multi-hop", "temporal", "commonsense"]
    for file in clone.files("data"):
        if file.endswith(".json"):
            chat, user = clone.read(file), f"chat-{int(file.split('_')[1]):02}"
            conversations = sessions(chat, "clean_text", "%d.%m.%Y, %H:%M:%S")
            yield dialogue(user, conversations, chat["qa"], categories)


def beam(clone: Clone) -> Iterator[Json]:
    for number in range(1, BEAM_USERS + 1):
        folder = f"chats/100K/{number}"
        conversations = [beam_batch(batch) for batch in clone.read(f"{folder}/chat.json")]
        ids = message_ids(conversations)
        probes = clone.read(f"{folder}/probing_questions/probing_questions.json")
        questions = [
            {
                "question": each["question"],
                "answer": str(next((each[key] for key in BEAM_ANSWERS if key in each), "")),
                "category": category.replace("_", "-"),
                "evidence": known(leaves(each.get("source_chat_ids")), ids),
            }
            for category, group in probes.items()
            for each in group
        ]
        yield {"user": f"beam-{number:02}", "conversations": conversations, "questions": questions}


def sessions(chat: Json, text_key: str, time_format: str) -> list[Json]:
    def message(said: Json) -> Json:
        caption = f" [image: {said['blip_caption']}]" if said.get("blip_caption") else ""
        text = f"{said.get(text_key) or ''}{caption}".strip()
        return {"id": said["dia_id"], "speaker": said["speaker"], "text": text}

    names = [key for key in chat if re.fullmatch(r"session_\d+", key)]
    return [
        {
            "id": name,
            "started_at": iso_time(chat[f"{name}_date_time"], time_format),
            "messages": [message(said) for said in chat[name]],
        }
        for name in sorted(names, key=lambda name: int(name.removeprefix("session_")))
    ]


def dialogue(user: str, conversations: list[Json], asked: list[Json], kinds: list[str]) -> Json:
    ids = message_ids(conversations)
    questions = [
        {
            "question": each["question"],
            "answer": str(each.get("answer", "")),
            "category": kinds[each["category"] - 1],
            "evidence": known((id for raw in each["evidence"] for id in repair(raw, ids)), ids),
        }
        for each in asked
    ]
    return {"user": user, "conversations": conversations, "questions": questions}


def repair(label: str, ids: Collection[str]) -> Iterator[str]:
    """Splits joined ids, expands a range within a session, and reads D:11:26, D30:05 and D17;39."""
    if label in ids:
        yield label
        return
    for session, first, last_session, last in EVIDENCE.findall(label):
        if last_session == session:
            yield from (f"D{int(session)}:{n}" for n in range(int(first), int(last) + 1))
            continue
        yield f"D{int(session)}:{int(first)}"
        if last_session:
            yield f"D{int(last_session)}:{int(last)}"


def beam_batch(batch: Json) -> Json:
    said = [message for turn in batch["turns"] for message in turn]
    day = next(each["time_anchor"] for each in said if each.get("time_anchor"))
    return {
        "id": f"batch_{batch['batch_number']}",
        "started_at": iso_time(day, "%B-%d-%Y"),
        "messages": [
            {
                "id": str(each["id"]),
                "speaker": each["role"],
                # Its generator left marks such as "->-> 1,1".
                "text": re.sub(r"\s*->->\s*\S+\s*$", "", each["content"]),
            }
            for each in said
        ],
    }


def leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    elif value is not None:
        yield str(value)


def known(labels: Iterator[str], ids: Collection[str]) -> list[str]:
    return [label for label in dict.fromkeys(labels) if label in ids]


def message_ids(conversations: list[Json]) -> set[str]:
    return {said["id"] for each in conversations for said in each["messages"]}


def iso_time(text: str, time_format: str) -> str:
    return datetime.strptime(text, time_format).isoformat()  # noqa: DTZ007 (the sets name no zone)


SETS = {
    "locomo": (locomo, "3eb6f2c585f5e1699204e3c3bdf7adc5c28cb376"),
    "realtalk": (realtalk, "b903e06a9770bf4e5fe9018c3e132889666d3b4a"),
    "beam": (beam, "b2a3ee8ba12d68f83143dda191097dc3e028ddd3"),
}


def write_set(folder: Path, users: list[Json]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    asked = kept = 0
    for data in users:
        questions = [
            each
            for each in data["questions"]
            if each["evidence"] and each["category"] not in UNANSWERABLE
        ]
        asked, kept = asked + len(data["questions"]), kept + len(questions)
        text = json.dumps(data | {"questions": questions}, ensure_ascii=False)
        (folder / f"{data['user']}.json").write_text(text + "\n", encoding="utf-8")
    print(f"{folder.name}: {len(users)} users, {kept} of {asked} questions kept")


def main() -> None:
    parser = argparse.ArgumentParser(description="Converts the public recall sets.")
    parser.add_argument("folder", type=Path)
    for name in SETS:
        parser.add_argument(f"--{name}", type=Path, metavar="CLONE")
    args = parser.parse_args()
    clones = {name: path for name in SETS if (path := getattr(args, name))}
    if not clones:
        parser.error("name the clone of at least one set")
    for name, path in clones.items():
        convert, commit = SETS[name]
        write_set(args.folder / name, list(convert(Clone(path, commit))))


if __name__ == "__main__":
    main()
