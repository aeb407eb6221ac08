"""The job that gives new messages and notes their vectors."""

from collections.abc import Callable
from itertools import chain, islice, takewhile

from lastspoke.learning import spans
from lastspoke.messages.note import Note
from lastspoke.recall.disclosures import split_disclosures
from lastspoke.recall.embedders.embedder import Embedded, Embedder
from lastspoke.recall.languages import language_of
from lastspoke.recall.passages import split_passages
from lastspoke.recall.texts import Indexed, look_up, said_by
from lastspoke.store import vectors, work
from lastspoke.store.database import Database
from lastspoke.store.vectors import Made, Passages
from lastspoke.store.work import Job, Remit

_BATCH = 32
_PASSAGES_OF_AN_ACTION = 4  # results are many and long, and the rest is found by keyword


class EmbedTask:
    """Runs embedding jobs. It calls `give_way` between batches, so that turns go first."""

    concurrency = 1

    def __init__(
        self, database: Database, embedder: Embedder, give_way: Callable[[], None]
    ) -> None:
        self._database, self._embedder, self._give_way = database, embedder, give_way

    def remit(self) -> Remit:
        return Remit([work.EMBED])

    def ready(self) -> bool:
        return self._embedder.ready()

    def preparing(self) -> bool:
        return self._embedder.downloading

    def run(self, job: Job, still_wanted: Callable[[], bool]) -> None:
        def go_on() -> bool:
            self._give_way()
            return still_wanted()

        owner, producer = job.key.owner, self._embedder.producer
        with spans.start_embedding(self._embedder):
            made = embed_next(self._database, self._embedder, owner, go_on)
        with self._database.write(sync=False) as tx:  # if it is lost, the job is still queued
            if work.still_held(tx, job):
                vectors.insert(tx, owner, producer, made)
                tx.expect(vectors.undisclosed, owner, producer, 1)
                waiting = vectors.unembedded, vectors.undisclosed
                if not any(each(tx, owner, producer, 1) for each in waiting):
                    work.finish(tx, job)
                    return
            work.requeue(tx, job)


def embed_next(
    database: Database, embedder: Embedder, owner: int, still_wanted: Callable[[], bool]
) -> Made:
    """Embeds the owner's next entries that lack vectors, stopping once `still_wanted` is false."""
    from lastspoke.recall import token_vectors

    most = max(_BATCH, embedder.batch)
    with database.read() as tx:
        tx.expect(vectors.undisclosed, owner, embedder.producer, most)
        new = vectors.unembedded(tx, owner, embedder.producer, most)
        users = vectors.undisclosed(tx, owner, embedder.producer, most)
        if len(new) == most:  # an entry's disclosures are stored after its passages
            users = {entry: place for entry, place in users.items() if entry <= max(new)}
        items = look_up(tx, owner, {*new.values(), *users.values()})
    passages = {entry: _passages(items[place], embedder) for entry, place in new.items()}
    disclosures = {entry: _disclosures(items[place], embedder) for entry, place in users.items()}

    # A message of one sentence is its own passage and its own disclosure, and is embedded once.
    waiting = iter(dict.fromkeys(chain(*passages.values(), *disclosures.values())))
    embedded: dict[str, Embedded] = {}
    while (batch := list(islice(waiting, embedder.batch))) and still_wanted():
        embedded.update(zip(batch, embedder.embed_passages(batch), strict=True))

    def finished(texts: dict[int, list[str]]) -> dict[int, list[Embedded]]:
        done = takewhile(lambda entry: embedded.keys() >= set(texts[entry]), texts)
        return {entry: [embedded[text] for text in texts[entry]] for entry in done}

    made = [
        Passages(
            entry,
            its[0].vector,
            _joined(its[1:]) or None,
            token_vectors.pack([e.tokens for e in its]),
        )
        for entry, its in finished(passages).items()
    ]
    disclosed = finished(disclosures) if len(made) == len(passages) else {}
    return Made(made, {entry: _joined(its) for entry, its in disclosed.items()})


def _joined(embedded: list[Embedded]) -> bytes:
    return b"".join(each.vector for each in embedded)


def _cannot_read(embedder: Embedder, text: str) -> bool:
    return embedder.reads_only_english and language_of(text).is_foreign


def _passages(indexed: Indexed, embedder: Embedder) -> list[str]:
    if not indexed.action and _cannot_read(embedder, indexed.text):
        return [""]  # no search uses its vector, but its row shows that it has been dealt with
    spans = split_passages(indexed.text)[: _PASSAGES_OF_AN_ACTION if indexed.action else None]
    return [said_by(indexed.item) + indexed.text[span] for span in spans]


def _disclosures(indexed: Indexed, embedder: Embedder) -> list[str]:
    text, item = indexed.text, indexed.item
    if _cannot_read(embedder, text):
        return []
    spans = split_disclosures(text, is_note=isinstance(item, Note))
    return [said_by(item) + text[span] for span in spans]
