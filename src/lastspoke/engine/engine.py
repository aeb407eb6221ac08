"""`Engine`, which all the handles of one memory share."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from numbers import Integral
from typing import TypeAlias, TypeVar

from lastspoke.engine.foreground import Foreground
from lastspoke.engine.forget.dry_run import ForgetPlan, plan
from lastspoke.engine.forget.retention import Retention
from lastspoke.engine.log_cache import LogCache
from lastspoke.engine.prompt import turn_reads
from lastspoke.engine.redaction import Redactor
from lastspoke.engine.reindex import IndexUpgrade
from lastspoke.engine.turns.leases import LeaseKeeper
from lastspoke.errors import InvalidInput, LastspokeError, ModelError
from lastspoke.formats.common import sendable
from lastspoke.learning.embed_task import EmbedTask
from lastspoke.learning.job import Task, logger
from lastspoke.learning.learner import Learner
from lastspoke.learning.settings import Namespaces
from lastspoke.learning.worker import Worker
from lastspoke.limits import Limits, check_type
from lastspoke.messages.tokens import Counter, estimate_tokens
from lastspoke.models.model import Model
from lastspoke.operation import Operation
from lastspoke.recall.cache import Indexes
from lastspoke.recall.embedders.embedder import Embedder
from lastspoke.recall.reranker import Reranker
from lastspoke.recall.search import Searcher
from lastspoke.store import owners, work
from lastspoke.store.database import Database
from lastspoke.store.dialect import Transaction
from lastspoke.store.owners import OwnerKey

T = TypeVar("T")

Erase: TypeAlias = Callable[[Transaction, int], bool]


class RollBack(Exception):
    """Raised to roll a transaction back when nothing has gone wrong."""


class Engine:
    """Holds a memory's database, models, caches and worker, and opens its transactions."""

    def __init__(
        self,
        database: Database,
        model: Model | None,
        embedder: Embedder | None,
        reranker: Reranker | None,
        count_tokens: Counter | None,
        redact: Redactor,
        limits: Limits,
        *,
        background: bool,
        cache_bytes: int,
        clock: bool,
    ) -> None:
        self.database, self.model, self.redact, self.limits = database, model, redact, limits
        self.count = _checked(count_tokens) if count_tokens else estimate_tokens
        self.embedder, self.shows_clock = embedder, clock
        self._foreground = foreground = Foreground()
        self.searcher = Searcher(database, embedder, reranker, cache_bytes, foreground.note_busy)
        self.log_cache = LogCache(database, cache_bytes // 4)
        self.leases = LeaseKeeper(database)
        self.namespaces = Namespaces(database)
        self._retention = Retention(database, self.namespaces)
        self._learner = Learner(database, model, self.namespaces) if model else None
        tasks: list[Task | None] = [
            IndexUpgrade(database, foreground.give_way),
            self._learner,
            EmbedTask(database, embedder, foreground.give_way) if embedder else None,
        ]
        chores = partial(
            _do_chores,
            self.namespaces,
            self._retention,
            self.log_cache,
            database,
            self.searcher.indexes,
        )
        self._release = partial(_release, self.leases, database)
        self.worker = Worker(
            database, list(filter(None, tasks)), chores, self._release, background=background
        )
        self._closing = False
        # A memory that is dropped without `close` finishes its work, and leaves no thread or file.
        weakref.finalize(self, self.worker.abandon).atexit = False

    @property
    def learner(self) -> Learner:
        if self._learner is None:
            raise ModelError('This needs a language model. Pass Memory(model="openai:NAME").')
        return self._learner

    @contextmanager
    def write(self, namespace: str) -> Iterator[Transaction]:
        """Opens the transaction for any write that an application asks for.

        The namespace's settings are saved first. A commit wakes the worker, because the write may
        have queued a job.
        """
        self.namespaces.save(namespace)
        with self._foreground.writing(), self.database.write() as tx:
            yield tx
        self.worker.wake()

    def reading(self, key: OwnerKey) -> AbstractContextManager[Transaction]:
        """Opens a read of a user's or a notebook's data, after deleting any that has expired."""
        turn_reads.note_use(key)
        return self._retention.applied(key, self.database.read)

    def writing(self, key: OwnerKey) -> AbstractContextManager[Transaction]:
        """Opens a write to a user's or a notebook's data, after deleting any that has expired."""
        turn_reads.note_use(key)
        return self._retention.applied(key, partial(self.write, key.namespace))

    def locking(
        self, key: OwnerKey, lock: Callable[[Transaction], T]
    ) -> AbstractContextManager[tuple[Transaction, T]]:
        """Opens a write as `writing` does, and runs `lock` in the same round trip."""
        turn_reads.note_use(key)
        return self._retention.applied_with(key, partial(self.write, key.namespace), lock)

    def expire(self, key: OwnerKey) -> None:
        """Deletes the owner's expired data, for callers that open their own transactions."""
        with self.reading(key):
            pass

    def forget(self, key: OwnerKey, erase: Erase, *, dry_run: bool) -> bool | ForgetPlan:
        """Runs `erase` under the owner's lock, and wipes the files.

        Returns whether `erase` found anything, or for a dry run the plan.
        """
        if check_type(dry_run, bool, "dry_run"):
            return self._plan_forget(key, erase)
        with self.writing(key) as tx:
            owner = owners.find(tx, key, lock=True)
            if found := bool(owner and erase(tx, owner.id)):
                self.database.mark_for_wiping(tx)
        self.searcher.indexes.drop(key)
        if owner:
            self.log_cache.drop(owner.id)
        self.database.wipe()  # also if nothing was found, as this may be a retry
        return found

    def _plan_forget(self, key: OwnerKey, erase: Erase) -> ForgetPlan:
        found = ForgetPlan()
        with suppress(RollBack), self.writing(key) as tx:
            if owner := owners.find(tx, key, lock=True):
                found = plan(tx, owner.id, erase)
            raise RollBack
        return found

    def close(self, timeout: float | None) -> Operation[None]:
        if self._closing:
            return
        self._closing = True
        try:
            self.worker.stop()
            if self.worker.started:
                yield from self.worker.flush(timeout, closing=True)
        except LastspokeError as error:
            # Nothing is lost, and raising would hide the error that may be ending the `with`.
            logger.warning("Closing with work still queued: %s", error)
        finally:
            self.worker.abort()
            self.worker.join(5)
            self._release()


def _release(leases: LeaseKeeper, database: Database) -> None:
    leases.release_all()
    database.close()


def _do_chores(
    namespaces: Namespaces,
    retention: Retention,
    log_cache: LogCache,
    database: Database,
    indexes: Indexes,
    at_once: bool,
) -> None:
    log_cache.expire()
    for owner in list(indexes.outdated):  # as when the previous release wrote during a deploy
        with database.write(sync=False) as tx:
            work.enqueue_for_owners(tx, work.REINDEX, namespace=None, id=owner)
        indexes.outdated.discard(owner)
    namespaces.save_own()  # first, or an old retention period would be the one applied
    retention.sweep(at_once=at_once)


def _checked(count: Counter) -> Counter:
    def checked(text: str) -> int:
        tokens: object = count(sendable(text))
        if not isinstance(tokens, Integral) or int(tokens) < 0:
            raise InvalidInput(f"count_tokens must return a whole number, not {tokens!r:.40}.")
        return int(tokens)

    return checked
