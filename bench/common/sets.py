"""Reads a folder of recall sets: a subfolder for each set, and a JSON file for each user."""

import json
import sys
from pathlib import Path
from typing import Any

UserData = dict[str, Any]


def read_sets(folder: Path, users: int | None = None) -> dict[str, list[UserData]]:
    """With `users`, only the first so many of each set."""
    sets: dict[str, list[UserData]] = {}
    for file in sorted(folder.glob("*/*.json")):
        found = sets.setdefault(file.parent.name, [])
        if users is None or len(found) < users:
            found.append(json.loads(file.read_text(encoding="utf-8")))
    if not sets:
        sys.exit(f"{folder} has no SET/USER.json files. bench/convert.py makes them.")
    return sets


def messages_of(data: UserData) -> list[dict[str, str]]:
    return [said for conversation in data["conversations"] for said in conversation["messages"]]


def line(speaker: str, text: str) -> str:
    """How a message is shown to a baseline, and counted against a budget."""
    return f"{speaker}: {text}"
