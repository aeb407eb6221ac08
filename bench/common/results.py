"""Saves and prints results, and names what produced them."""

import json
import os
import platform
import re
import subprocess
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def read_json(path: Path | None) -> Json:
    return json.loads(path.read_text()) if path and path.exists() else {}


def write_json(path: Path | None, results: Json) -> None:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results, indent=1) + "\n")


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown. A table without rows is left out."""
    if body := [[str(cell) for cell in row] for row in rows]:
        print(f"\n### {title}\n")
        for cells in [header, ["---"] * len(header), *body]:
            print(f"| {' | '.join(cells)} |")


def versions(*packages: str) -> str:
    return ", ".join(f"{name} {version(name)}" for name in packages)


def own_version() -> str:
    command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    try:
        commit = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        commit = ""
    return versions("lastspoke") + (f" at {commit}" if commit else "")


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return (
        f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}, "
        f"{memory / 2**30:.0f} GiB, {platform.system()}, Python {platform.python_version()}"
    )
