"""Prints tables and JSON. Stored text passes through `printable`, and is never read as markup."""

import json
import logging
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from lastspoke.context.context import Context
from lastspoke.context.explanation import Explained, describe, preview
from lastspoke.messages import codec
from lastspoke.messages.message import Message
from lastspoke.messages.parts import Json
from lastspoke.messages.terminal import printable

_PIPED_WIDTH = 140
_CELL_CHARS = 2000
_NUMBERS = (
    "seq",
    "tokens",
    "score",
    "messages",
    "calls",
    "tokens in",
    "of them cached",
    "tokens out",
)


def _console() -> Console:
    return Console() if Console().is_terminal else Console(width=_PIPED_WIDTH)


def say(text: str, style: str = "") -> None:
    _console().print(Text(printable(text), style=style), soft_wrap=True)


def progress() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def print_json(value: object) -> None:
    # ASCII only, so that every control character is escaped.
    print(json.dumps(value, indent=2, default=_plain))


def _plain(value: date | timedelta) -> object:
    return value.total_seconds() if isinstance(value, timedelta) else value.isoformat()


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> None:
    cells = [[Text(printable(_cell(value))) for value in row] for row in rows]
    if not cells:
        say(empty)
        return
    columns = [
        Column(
            header,
            overflow="fold",
            justify="right" if header in _NUMBERS else "left",
        )
        for header in headers
    ]
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in cells:
        table.add_row(*row)
    _console().print(table)


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ", "minutes")[:16]
    text = "" if value is None else str(value)
    if len(text) > _CELL_CHARS:
        return f"{text[:_CELL_CHARS]} [{len(text) - _CELL_CHARS:,} more characters in --json]"
    return text


def message_json(message: Message) -> Json:
    names = (
        "id",
        "conversation_id",
        "seq",
        "role",
        "name",
        "text",
        "created_at",
        "interrupted",
        "metadata",
        "origin",
        "agent",
    )
    parts = [codec.encode_part(part) for part in message.parts]
    return {name: getattr(message, name) for name in names} | {"parts": parts}


def speaker(message: Message) -> str:
    name = message.name or (message.role == "assistant" and message.agent)
    return f"{message.role} ({name})" if name else message.role


def print_context(context: Context) -> None:
    say("The prompt", "bold underline")
    for message in context.messages:
        say(f"\n[{speaker(message)}]", "bold cyan")
        say("  " + describe(message).replace("\n", "\n  "))  # so that no text can pose as a heading
    explanation = context.explain()
    say(
        f"\nWhy each piece is there ({explanation.tokens} of {explanation.budget} tokens)\n",
        "bold underline",
    )
    _print_pieces(explanation.pieces)
    if explanation.left_out:
        say("\nLeft out\n", "bold underline")
        _print_pieces(explanation.left_out)


def _print_pieces(pieces: Sequence[Explained]) -> None:
    rows = [
        (each.layer, each.tokens, each.source, preview(each.text), each.reason) for each in pieces
    ]
    print_table(("layer", "tokens", "source", "text", "reason"), rows, empty="Nothing.")


class _OneSafeLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(" ".join(super().format(record).split()))


def log_to_terminal(*, requests: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneSafeLine("%(asctime)s %(message)s"))
    if not (logger := logging.getLogger("lastspoke")).hasHandlers():
        logger.addHandler(handler)
    if requests:
        logging.getLogger("lastspoke.server").setLevel(logging.INFO)
