"""One search, from the query to the texts: a shortlist, a closer look, and the final order."""

import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import filterfalse, islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from lastspoke.messages.message import Place
from lastspoke.messages.note import Note
from lastspoke.recall.cache import Indexes
from lastspoke.recall.embedders.embedder import Embedder, QueryEmbedding
from lastspoke.recall.filters import Filters
from lastspoke.recall.hit import Found, Signals
from lastspoke.recall.languages import UNCLEAR, Language, language_of
from lastspoke.recall.observation import observed
from lastspoke.recall.passages import PASSAGE_CHARS
from lastspoke.recall.query import Query
from lastspoke.recall.reranker import Reranker
from lastspoke.recall.seen import Seen
from lastspoke.recall.texts import look_up, said_by
from lastspoke.store import vectors
from lastspoke.store.database import Database
from lastspoke.store.dialect import Transaction
from lastspoke.store.owners import OwnerKey

if TYPE_CHECKING:  # these load numpy, which a process that only writes never needs
    from lastspoke.recall.disclosure_search import Unasked
    from lastspoke.recall.first_pass import FirstPass
    from lastspoke.recall.second_pass import Measured

_EXACT_IDENTIFIER, _EXACT_NAME = 20.0, 0.5
_NEWER_IN_CONTEXT = 2  # its rank, as the budget may not reach the last
_MOST_DOUBTFUL = 8  # later statements that may or may not bear on a hit
_FULL_CHARS = 3000  # hits that come to this, with what they need, leave a prompt no room for those
_UNFILTERED, _NOTHING_SEEN = Filters(), Seen()

logger = logging.getLogger("lastspoke")


class Results(NamedTuple):
    """The hits of a search for a prompt, best first, and the closest misses."""

    found: Sequence[Found] = ()
    irrelevant: Sequence[Found] = ()


class Searcher:
    """Searches any owner's messages and notes, and holds the cache of their indexes.

    It calls `note_busy` as a search or its embedding begins, so that background work can wait.
    """

    def __init__(
        self,
        database: Database,
        embedder: Embedder | None,
        reranker: Reranker | None,
        cache_bytes: int,
        note_busy: Callable[[], None],
    ) -> None:
        self._database, self._embedder, self._reranker = database, embedder, reranker
        self.indexes = Indexes(database, embedder, cache_bytes)
        self._warned_of_size, self._note_busy = False, note_busy

    def expect(self, key: OwnerKey, text: str) -> None:
        """Starts to embed a user's input, which a search is likely to be asked for next."""
        if (next_query := self.indexes.next_query(key)) and next_query.expect(text):
            self._begin_embedding(key, text, language_of(text))

    def note_searched(self, key: OwnerKey, text: str) -> None:
        """Notes that a prompt wants recall for this input, so that the next is embedded early."""
        if next_query := self.indexes.next_query(key):
            next_query.note_searched(text)

    @observed
    def search(
        self,
        key: OwnerKey,
        query: Query,
        limit: int,
        *,
        filters: Filters = _UNFILTERED,
        seen: Seen = _NOTHING_SEEN,
    ) -> list[Found]:
        """Returns the best hits first, however weak, with no relevance cut-off."""
        if not (first_pass := self.first_pass(key, query, limit, filters, seen)):
            return []
        return list(self._best(first_pass, query, limit, for_prompt=False).found)

    @observed
    def search_for_prompt(
        self,
        key: OwnerKey,
        query: Query,
        limit: int,
        seen: Seen = _NOTHING_SEEN,
        *,
        asker: OwnerKey | None = None,
        relevant_only: bool = True,
    ) -> Results:
        """Returns the best hits, each followed by later statements and actions that bear on it.

        `asker` is the user whose query it is, when `key` is a notebook's.
        """
        from lastspoke.recall.note_sources import with_sources
        from lastspoke.recall.sequels import find_sequels

        if not (first_pass := self.first_pass(key, query, limit, seen=seen, asker=asker)):
            return Results()
        if relevant_only and any(map(query.is_pleasantry_in, first_pass.languages)):
            return Results()
        results = self._best(first_pass, query, limit, for_prompt=relevant_only)
        if relevant_only and any(isinstance(each.item, Note) for each in results.found):
            with self._database.read() as tx:
                results = results._replace(found=with_sources(tx, first_pass, results.found))
        has_room = sum(min(len(each.text), PASSAGE_CHARS) for each in results.found) <= _FULL_CHARS
        with first_pass.lock:
            ranked, doubtful, repeats = find_sequels(first_pass, results.found, has_room=has_room)
        known = {each.place: each for each in results.found}
        fetched = self.fetch(first_pass.searched.owner, [*ranked, *doubtful], known)
        known |= {each.place: each for each in fetched}
        found = [known[at].with_signals(signals) for at, signals in ranked if at in known]
        distinct: dict[str, Found] = {}
        for each in filter(None, (known.get(at) for at, _ in doubtful)):
            distinct.setdefault(each.text, each)
        found += islice(distinct.values(), _MOST_DOUBTFUL)
        shown = {each.place for each in found}
        found += [known[at] for at, _ in repeats if at not in shown]
        return Results(found, [each for each in results.irrelevant if each.place not in shown])

    def _best(
        self, first_pass: "FirstPass", query: Query, limit: int, *, for_prompt: bool
    ) -> Results:
        from lastspoke.recall.order import rank, rank_for_prompt

        most = max(limit, self._reranker.candidates) if self._reranker else limit
        unasked = _unasked(first_pass, query) if for_prompt else None
        with self._database.read() as tx:
            candidates, measured = first_pass.candidates, self.second_pass(tx, first_pass)
            best, newer, missed = (
                rank_for_prompt(candidates, measured, query, most, unasked)
                if for_prompt
                else rank(candidates, measured, query, most)
            )
            signals = dict(best) | ({newer[0]: newer[1]} if newer else {})
            fetched = _fetch(tx, first_pass.searched.owner, signals | dict(missed))
        found = [each for each in fetched if each.place in signals]
        irrelevant = fetched[len(found) :]
        latest = next((each for each in found if newer and each.place == newer[0]), None)
        found = _exact_first(query, self._rerank(query, found))[:limit]
        if latest and limit > 1:
            at = _NEWER_IN_CONTEXT if for_prompt else limit - 1
            found = _with_newer(found, latest, at)[:limit]
        return Results(found, irrelevant)

    def first_pass(
        self,
        key: OwnerKey,
        query: Query,
        limit: int,
        filters: Filters = _UNFILTERED,
        seen: Seen = _NOTHING_SEEN,
        asker: OwnerKey | None = None,
    ) -> "FirstPass | None":
        from lastspoke.recall import vector_scores
        from lastspoke.recall.first_pass import SIZE, FirstPass, shortlist
        from lastspoke.recall.keyword_scores import by_wording

        self._note_busy()
        self._begin_embedding(asker or key, query.text, query.language)
        slot = self.indexes.caught_up(key)
        with slot.lock:
            if (index := slot.index) is None or not (known := seen.known(index)).any():
                return None
            wording = by_wording(index, query, known, seen.speakers)
            is_read = len(index.first) and not (
                index.only_english and index.language_of(query).is_foreign
            )
        # Without the lock, as it may be slow.
        asked = self._embed(query, index.size, asker or key) if is_read else None
        with slot.lock:
            best = partial(
                shortlist, index, wording, vector_scores.unit(asked.vector) if asked else None
            )
            wanted = filters.wanted(self._database, key, index, best, limit)
            candidates = best(wanted, max(SIZE, limit))
            languages = list(index.languages) if query.language == UNCLEAR else [query.language]
        return (
            FirstPass(key, index, asked, candidates, wording.corpus, languages, slot.lock)
            if candidates
            else None
        )

    def second_pass(self, tx: Transaction, first_pass: "FirstPass") -> "Measured":
        from lastspoke.recall.second_pass import measure

        key, index, asked, candidates = first_pass[:4]
        if self._embedder and asked and asked.tokens:
            unread = list(filterfalse(index.tokens.__contains__, candidates.embedded_entries()))
            read = vectors.tokens(tx, index.owner, self._embedder.producer, unread)
            self.indexes.add_tokens(key, index, read)
        return measure(candidates, asked, index.tokens)

    def fetch(
        self, owner: int, ranked: list[tuple[Place, Signals]], excluding: Collection[Place] = ()
    ) -> list[Found]:
        """Reads the texts of the places that an earlier search ranked."""
        if not (wanted := {place: each for place, each in ranked if place not in excluding}):
            return []
        with self._database.read() as tx:
            return _fetch(tx, owner, wanted)

    def _begin_embedding(self, asker: OwnerKey, text: str, language: Language) -> None:
        """Only a local model is started early, as a service would charge for a wasted request."""
        embedder, next_query = self._embedder, self.indexes.next_query(asker)
        if not (embedder and embedder.is_local and next_query):
            return
        if not (embedder.reads_only_english and language.is_foreign):
            self._note_busy()
            next_query.begin(embedder, text)

    def _embed(self, query: Query, size: int, asker: OwnerKey) -> QueryEmbedding | None:
        assert self._embedder
        if next_query := self.indexes.next_query(asker):
            asked = next_query.embed(self._embedder, query.text)
        else:
            asked = self._embedder.embed_query(query.text)
        if asked and len(asked.vector) != size:
            if not self._warned_of_size:
                logger.warning(
                    "%r gives vectors of another length than those stored under its name, so "
                    "recall uses keywords. Give it a new name, or run `lastspoke reindex --force`.",
                    self._embedder,
                )
            self._warned_of_size = True
            return None
        return asked

    def _rerank(self, query: Query, found: list[Found]) -> list[Found]:
        """Reorders the hits. Scores stay with the ranks, so they still fall from first to last."""
        if not self._reranker or len(found) < 2:
            return found
        best = found[: self._reranker.candidates]
        passages, speakers = [f.passage(query) for f in best], [said_by(f.item) for f in best]
        order = self._reranker.order(query.text, passages, speakers)
        reranked = [
            _scored(found[at], found[rank].signals.score, reranked=True)
            for rank, at in enumerate(order)
        ]
        return reranked + found[len(order) :]


def _unasked(first_pass: "FirstPass", query: Query) -> "Unasked | None":
    """Finds the user's disclosures, except for a notebook or a question about another speaker."""
    from lastspoke.recall.disclosure_search import find_unasked

    speakers = [each for each in first_pass.corpus.speakers if each[0] != "tool"]
    if not first_pass.asked or first_pass.key.kind != "user" or query.is_about_others(speakers):
        return None
    with first_pass.lock:
        return find_unasked(
            first_pass.searched,
            first_pass.corpus,
            first_pass.asked,
            is_request=not query.looks_back,
        )


def _fetch(tx: Transaction, owner: int, ranked: dict[Place, Signals]) -> list[Found]:
    """Reads the hits' texts from the database, so that retracted text is never shown."""
    items = look_up(tx, owner, ranked)
    found = [Found(at, *items[at], signals) for at, signals in ranked.items() if at in items]
    return [each for each in found if each.text]


def _exact_first(query: Query, found: list[Found]) -> list[Found]:
    for literal in query.literals:
        lift = _EXACT_IDENTIFIER if literal.is_identifier else _EXACT_NAME
        found = [
            _scored(each, round(each.signals.score + lift, 4)) if literal.is_in(each.text) else each
            for each in found
        ]
    return sorted(found, key=attrgetter("signals.score"), reverse=True)


def _with_newer(found: list[Found], latest: Found, at: int) -> list[Found]:
    """Moves the latest statement up to rank `at`, as a fact may have changed since the best hit."""
    if at >= len(found) or any(each.place == latest.place for each in found[: at + 1]):
        return found
    rest = [each for each in found[at:] if each.place != latest.place]
    return [*found[:at], _scored(latest, found[at].signals.score, newer=True), *rest]


def _scored(found: Found, score: float, **flags: Any) -> Found:
    return found.with_signals(found.signals._replace(score=score, **flags))
