"""Finds the conversation that a request continues, or makes its branch or a new one."""

import re
import secrets
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lastspoke.conversation import Conversation
from lastspoke.engine.credentials import digest
from lastspoke.engine.pending import Pending
from lastspoke.learning.study import IDLE
from lastspoke.memory import Memory
from lastspoke.messages.message import Message
from lastspoke.server.proxy.matching import Gist, Match, matches
from lastspoke.store import conversations, turns
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction

_OURS = "proxy-"
_BRANCH = re.compile(r"~[0-9a-f]{8}\Z")
_MOST_CANDIDATES, _MOST_RECENT = 50, 3
_ID_ROOM = 240
_CLIENTS_OWN_BUDGET = 200_000  # so that no summary is paid for that would never be used


class Placed(NamedTuple):
    chat: Conversation
    last_seq: int  # the placing holds only while the log still ends here
    new: Sequence[Pending]
    whole: bool  # whether the client sent all that the log holds
    resumable: bool = False


class Placer:
    """`named` is the conversation that a header names. Every method blocks."""

    def __init__(
        self, memory: Memory, user: str, named: str | None, dialogue: Sequence[Pending]
    ) -> None:
        self._memory, self._user, self._dialogue = memory, memory._key(user), dialogue
        self._named = named
        self._gists = [Gist.of(each.message) for each in dialogue]
        self._roles = [each.message.role for each in dialogue]

    def place(self) -> Placed:
        with self._memory._engine.database.read() as tx:
            own = conversations.find(tx, self._user, self._named) if self._named else None
            best = self._best_match(tx, own)
            if best and self._continues(best):
                return self._in(tx, best.row, best.length, whole=best.from_start)
            resent = "assistant" in self._roles and self._roles[0] == "user"
            if own and not best and not (resent and own.last_seq):
                return self._in(tx, own, 0, whole=not own.last_seq)
        if best and (self._named or self._branches(best)):
            last = best.shared[-1].message
            fork = self._open(best.row.id).fork(self._new_id(), at=last.id)
            return Placed(fork, last.seq, self._dialogue[best.length :], best.from_start)
        # All that it shares with another is an opening, such as a greeting or examples.
        shared = [each.message for each in best.shared[: len(self._dialogue) - 1]] if best else []
        chat = self._open(self._named if self._named and not own else self._new_id(), shared)
        known = min(best.length, len(self._dialogue) - 1) if best else 0
        return Placed(chat, len(shared), self._dialogue[known:], whole=True)

    def _best_match(self, tx: Transaction, own: Row | None) -> Match | None:
        best = None
        for match in filter(self._counts, self._matches(tx, own)):
            if best is None or (match.length, match.to_end) > (best.length, best.to_end):
                best = match
                if match.to_end and "assistant" not in self._roles[match.length :]:
                    break
        return best

    def _matches(self, tx: Transaction, own: Row | None) -> Iterator[Match]:
        if not self._gists:
            return
        if self._named:
            rows = [own] if own else []
            if "assistant" in self._roles:
                rows += conversations.last_written(tx, self._user, _MOST_CANDIDATES, self._stem())
            rows.sort(key=lambda row: -row.updated_at)
            recent = rows
        else:
            rows = recent = conversations.last_written(tx, self._user, _MOST_RECENT, _OURS)
            for stem in (self._stem(), _stem_of("")):  # the second, where the assistant began
                rows = rows + conversations.last_written(tx, self._user, _MOST_CANDIDATES, stem)
        for row in {row.number: row for row in rows}.values():
            yield from matches(tx, row, self._gists, windows=row in recent)

    def _counts(self, match: Match) -> bool:
        """Whether it shows a resending. A user may well say the same thing twice."""
        if not match.shared:
            return False
        if self._named and "assistant" not in self._roles:  # only a retry, which has no answer yet
            return match.to_end and match.length == len(self._gists)
        answered = "assistant" in self._roles[: match.length]
        return match.from_start or (answered and (match.length > 1 or match.to_end))

    def _continues(self, match: Match) -> bool:
        return match.to_end and bool(self._named or _has_answer(match) or _is_recent(match))

    def _branches(self, match: Match) -> bool:
        """An edit or a regeneration. That of a first reply is told from a new talk by its time."""
        went_on = any(each.message.role == "user" for each in match.later)
        again = match.length == len(self._gists) and not went_on and _is_recent(match)
        return again or _has_answer(match)

    def _in(self, tx: Transaction, row: Row, known: int, *, whole: bool) -> Placed:
        resumable = turns.resumable(tx, row) is not None
        return Placed(self._open(row.id), row.last_seq, self._dialogue[known:], whole, resumable)

    def _open(self, id: str, history: Sequence[Message] = ()) -> Conversation:
        if self._named:
            return self._memory.conversation(id, user=self._user.name)
        return self._memory.conversation(
            id, user=self._user.name, history=history, budget=_CLIENTS_OWN_BUDGET
        )

    def _stem(self) -> str:
        """What the ids of a conversation and its branches begin with."""
        if self._named:
            return f"{_BRANCH.sub('', self._named)[:_ID_ROOM]}~"
        said = zip(self._roles, self._gists, strict=True)
        return _stem_of(next((gist.text for role, gist in said if role == "user"), ""))

    def _new_id(self) -> str:
        return self._stem() + secrets.token_hex(4)


def _stem_of(first_words: str) -> str:
    """Too short a digest to give the words away once they have been forgotten."""
    return f"{_OURS}{digest(first_words).hex()[:3]}-"


def _has_answer(match: Match) -> bool:
    return any(each.in_turn and each.message.role == "assistant" for each in match.shared)


def _is_recent(match: Match) -> bool:
    return match.row.now - match.row.updated_at < IDLE
