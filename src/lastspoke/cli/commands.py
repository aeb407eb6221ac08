"""The commands, and their options."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from lastspoke import __version__
from lastspoke.cli import demo as demo_steps
from lastspoke.cli.output import message_json, print_context, print_json, print_table, say, speaker
from lastspoke.context.explanation import describe
from lastspoke.context.piece import source_of
from lastspoke.conversation import Conversation
from lastspoke.errors import InvalidInput
from lastspoke.memory import DEFAULT_URL, Memory
from lastspoke.recall import embedder

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

UserId = Annotated[str, typer.Option("--user", "-u", metavar="ID", help="The user's id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int | None, typer.Option(metavar="N", help="Show at most this many.")]
After = Annotated[str | None, typer.Option(metavar="ID", help="Start after this id.")]
KeywordsOnly = Annotated[bool, typer.Option("--keywords-only", help="Do not use the embedder.")]


class Format(StrEnum):
    OPENAI = "openai"
    RESPONSES = "responses"
    ANTHROPIC = "anthropic"
    GEMINI = "gemini"


@dataclass
class Target:
    url: str
    namespace: str

    def read(self, *, keywords_only: bool = True) -> Memory:
        """Looking must not change anything: no new file for a mistyped path, no migration."""
        model = None if keywords_only else embedder.DEFAULT_EMBEDDER
        return Memory(
            self.url, namespace=self.namespace, embedder=model, background=False, migrate=False
        )


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"lastspoke {__version__}")
        raise typer.Exit


@app.callback()
def options(
    ctx: typer.Context,
    db: Annotated[
        str,
        typer.Option(
            envvar="LASTSPOKE_DB", metavar="URL", help="A SQLite path or a postgresql:// URL."
        ),
    ] = DEFAULT_URL,
    namespace: Annotated[
        str,
        typer.Option(envvar="LASTSPOKE_NAMESPACE", metavar="NAME", help="The namespace to read."),
    ] = "default",
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Memory and conversation state for text and voice agents."""
    ctx.obj = Target(db, namespace)


@app.command()
def demo(
    keep: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep its data in this new file.")
    ] = None,
) -> None:
    """Remember an invented user across a restart, and explain the next prompt."""
    raise typer.Exit(demo_steps.run(keep))


@app.command()
def users(
    ctx: typer.Context, limit: Limit = None, after: After = None, json: AsJson = False
) -> None:
    """List the users."""
    with ctx.obj.read() as memory:
        ids = [user.id for user in memory.users(limit=limit, after=after)]
    if json:
        print_json([{"id": id} for id in ids])
    else:
        print_table(["user"], [[id] for id in ids], empty="No users.")


@app.command()
def conversations(
    ctx: typer.Context, user: UserId, limit: Limit = None, after: After = None, json: AsJson = False
) -> None:
    """List a user's conversations, newest first."""
    with ctx.obj.read() as memory:
        chats = memory.user(user).conversations(limit=limit, after=after, newest_first=True)
        listed = [(chat.info(), chat.transcript(limit=1)) for chat in chats]
    if json:
        print_json([asdict(info) for info, _ in listed])
        return
    rows = [
        (
            info.id,
            info.message_count,
            last[0].created_at if last else None,
            "ended" if info.ended_at else "open",
        )
        for info, last in listed
    ]
    print_table(
        ("conversation", "messages", "last spoke (UTC)", "status"), rows, empty="No conversations."
    )


@app.command()
def show(
    ctx: typer.Context,
    conversation: Annotated[str, typer.Argument(help="The conversation's id.")],
    user: UserId,
    transcript: Annotated[
        bool, typer.Option("--transcript", help="Only what was visibly said.")
    ] = False,
    limit: Limit = None,
    before: Annotated[int | None, typer.Option(metavar="SEQ", help="End before this seq.")] = None,
    json: AsJson = False,
) -> None:
    """Show a conversation's log."""
    with ctx.obj.read() as memory:
        chat = _existing(memory, user, conversation)
        messages = (chat.transcript if transcript else chat.messages)(limit=limit, before=before)
    if json:
        print_json([message_json(message) for message in messages])
        return
    rows = [
        (m.seq, m.created_at, speaker(m), describe(m) + (" [interrupted]" if m.interrupted else ""))
        for m in messages
    ]
    print_table(("seq", "time (UTC)", "speaker", "text"), rows, empty="No messages.")


@app.command()
def recall(
    ctx: typer.Context,
    query: Annotated[str, typer.Argument(help="What to look for.")],
    user: UserId,
    limit: Annotated[int, typer.Option(metavar="N", help="Show at most this many.")] = 10,
    keywords_only: KeywordsOnly = False,
    json: AsJson = False,
) -> None:
    """Search a user's past messages."""
    with ctx.obj.read(keywords_only=keywords_only) as memory:
        hits = memory.user(user).recall(query, limit=limit)
    if json:
        print_json(
            [
                {"text": h.text, "score": h.score, "why": h.why, "message": message_json(h.message)}
                for h in hits
            ]
        )
        return
    rows = [
        (
            f"{h.score:.2f}",
            source_of(h.message),
            h.message.created_at.date(),
            speaker(h.message),
            h.text,
            h.why,
        )
        for h in hits
    ]
    print_table(("score", "source", "date", "speaker", "text", "why"), rows, empty="Nothing found.")


@app.command()
def context(
    ctx: typer.Context,
    user: UserId,
    input: Annotated[str | None, typer.Argument(help="What the user would say next.")] = None,
    conversation: Annotated[
        str | None,
        typer.Option("--conversation", "-c", metavar="ID", help="By default, a new one."),
    ] = None,
    budget: Annotated[
        int | None, typer.Option(metavar="TOKENS", help="In place of its own.")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(help="The shape of the request in --json.")
    ] = None,
    keywords_only: KeywordsOnly = False,
    json: AsJson = False,
) -> None:
    """Show the prompt that a model would get, and why. Writes nothing."""
    if format and not json:
        raise InvalidInput("--format shapes the JSON output. Add --json.")
    with ctx.obj.read(keywords_only=keywords_only) as memory:
        chat = (
            memory.conversation(user=user)
            if conversation is None
            else _existing(memory, user, conversation)
        )
        built = chat.context(input, budget=budget)
    if json:
        request = getattr(built, f"to_{format or Format.OPENAI}")()
        print_json({"request": request, "explanation": built.explain().to_dict()})
    else:
        print_context(built)


@app.command()
def migrate(ctx: typer.Context) -> None:
    """Create the schema, or bring it up to date."""
    with Memory(ctx.obj.url, embedder=None) as memory:
        applied = memory._engine.database.migrate()
    say(
        f"Applied migration {', '.join(map(str, applied))}."
        if applied
        else "The schema is up to date."
    )


@app.command()
def download(
    force: Annotated[
        bool, typer.Option("--force", help="Fetch it again, to mend a damaged copy.")
    ] = False,
) -> None:
    """Fetch the embedder (23 MB) now, such as while building an image."""
    say(f"The embedder is in {embedder.download(force=force)}")


def _existing(memory: Memory, user: str, id: str) -> Conversation:
    chat = memory.conversation(id, user=user)
    chat.info()  # raises NotFound, where reading would just be empty
    return chat
