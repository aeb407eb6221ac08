"""A user: the owner of conversations, and the bounds of recall."""

from lastspoke.context.quotes import briefing_text
from lastspoke.conversation import Conversation
from lastspoke.engine.engine import Engine
from lastspoke.engine.scope import Scope, read_briefing
from lastspoke.limits import check_count, check_id, check_optional_count, check_type
from lastspoke.messages.message import speech
from lastspoke.recall.hit import Hit, why
from lastspoke.recall.query import Query
from lastspoke.store import conversations, owners
from lastspoke.store.owners import UserKey


class User:
    """A handle, from `Memory.user`. An unknown user reads as empty."""

    def __init__(self, engine: Engine, key: UserKey) -> None:
        self._engine, self._key = engine, key

    def __repr__(self) -> str:
        return f"<User {self.id!r}>"

    @property
    def id(self) -> str:
        return self._key.user

    def conversations(
        self, *, limit: int | None = None, after: str | None = None, newest_first: bool = False
    ) -> list[Conversation]:
        """In the order created. For the next page, pass the last one's id as `after`."""
        limit, last = check_optional_count(limit, "limit"), None
        if after is not None:
            last = Scope(self._engine, self._key, check_id(after, "after", self._engine.limits))
        with self._engine.database.read() as tx:
            number = last.require(last.find(tx)).number if last else None
            owner = owners.find(tx, self._key)
            ids = (
                conversations.list_ids(tx, owner.id, number, limit, newest_first=newest_first)
                if owner
                else []
            )
        return [Conversation(Scope(self._engine, self._key, id)) for id in ids]

    def briefing(self) -> str:
        """What a conversation that began now would be told about this user."""
        with self._engine.database.read() as tx:
            return briefing_text(read_briefing(tx, self._key))

    def recall(self, query: str, *, limit: int = 10) -> list[Hit]:
        """The user's past messages that best match, best first, however weak the match."""
        asked, limit = Query.read(check_type(query, str, "query")), check_count(limit, "limit")
        if not limit or not query.strip():
            return []
        found = self._engine.searcher.search(self._key, asked, limit)
        self._engine.worker.start()
        hits = []
        for record, signals in found:
            text = speech(record.message)
            hits.append(Hit(text, signals.score, why(asked, text, signals), record.message))
        return hits
