"""Forgets conversations that nothing was written to for their retention period."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TypeAlias, TypeVar

from lastspoke.engine import corrections
from lastspoke.engine.forget import recorded_texts
from lastspoke.engine.forget.deletion import expire_conversations
from lastspoke.engine.forget.withdrawal import Withdrawal, refold_cut_call
from lastspoke.learning.settings import Namespaces
from lastspoke.store import audit, erasure, expiry, owners, receipts
from lastspoke.store.database import Database
from lastspoke.store.dialect import Transaction
from lastspoke.store.owners import OwnerKey

T = TypeVar("T")

_SWEEP_EVERY = 60
_WIPE_EVERY = 3600  # as a wipe rewrites the whole of a SQLite file
_BATCH = 100

# A function that locks an owner and returns its epoch, or None if it did not get the lock.
_Lock: TypeAlias = Callable[[Transaction, int], int | None]
_wait_for_lock: _Lock = partial(owners.epoch_of, lock=True)


class Retention:
    """Deletes expired conversations, both in periodic sweeps and before an owner's data is used."""

    def __init__(self, database: Database, namespaces: Namespaces) -> None:
        self._database, self._namespaces = database, namespaces
        self._sweep_at = self._wipe_at = -math.inf
        self._overdue: list[int] = []  # the owners that the sweep has yet to reach

    @contextmanager
    def applied(
        self, key: OwnerKey, begin: Callable[[], AbstractContextManager[Transaction]]
    ) -> Iterator[Transaction]:
        """Opens a transaction in which the owner has no expired data, even before a sweep."""
        with self.applied_with(key, begin, lambda tx: None) as (tx, _):
            yield tx

    @contextmanager
    def applied_with(
        self,
        key: OwnerKey,
        begin: Callable[[], AbstractContextManager[Transaction]],
        first: Callable[[Transaction], T],
    ) -> Iterator[tuple[Transaction, T]]:
        """Also gives the result of `first`, whose round trip the check shares. It may run twice."""
        self._namespaces.save_retention()  # first, or an old period would be the one applied
        with begin() as tx:
            tx.expect(expiry.owners_showing_overdue, key)
            result = first(tx)
            if not (overdue := expiry.owners_showing_overdue(tx, key)):
                yield tx, result
                return
        self._expire(overdue, _wait_for_lock)
        with begin() as tx:
            yield tx, first(tx)

    def sweep(self, *, at_once: bool) -> None:
        """Deletes expired data.

        Unless `at_once`, it takes one batch, so jobs can run in between, and leaves a locked owner
        to the next sweep.
        """
        if not at_once and time.monotonic() < self._sweep_at:
            return
        self._sweep_at = time.monotonic() + _SWEEP_EVERY
        self._overdue = [] if at_once else self._overdue
        while self._sweep_batch(_wait_for_lock if at_once else owners.try_lock):
            if not at_once:
                self._sweep_at = -math.inf
                return
        if (at_once or time.monotonic() >= self._wipe_at) and self._database.needs_wiping():
            self._wipe_at = time.monotonic() + _WIPE_EVERY
            self._database.wipe()

    def _sweep_batch(self, lock: _Lock) -> bool:
        """Deletes one batch of expired data, and returns whether there may be more."""
        with self._database.read() as tx:
            overdue = self._overdue or expiry.owners_overdue(tx)
            has_old_receipts = receipts.any_expired(tx)
            has_old_entries = audit.any_expired(tx)
            behind = owners.behind(tx, _BATCH)
        self._finish_forgetting(behind, lock)
        if has_old_entries:
            with self._database.write(sync=False) as tx:
                has_old_entries = audit.delete_expired(tx)
        if has_old_receipts:
            with self._database.write(sync=False) as tx:
                receipts.delete_expired(tx)
        self._overdue = overdue[_BATCH:]
        self._expire(overdue[:_BATCH], lock)
        return has_old_entries or len(overdue) > _BATCH or len(behind) == _BATCH

    def _finish_forgetting(self, behind: Iterable[int], lock: _Lock) -> None:
        """Completes what the previous release may have forgotten during a deploy."""
        for owner in behind:
            with self._database.write() as tx:
                if lock(tx, owner) and owners.mark_caught_up(tx, owner):
                    refold_cut_call(tx, owner)
                    corrections.catch_up(tx, owner)
                    Withdrawal(tx, owner).finish(erases=True)  # rewrites a provisional profile
                    recorded_texts.erase_all(tx, owner)
                    self._database.mark_for_wiping(tx)

    def _expire(self, overdue: Iterable[int], lock: _Lock) -> None:
        for owner in sorted(set(overdue)):
            with self._database.write() as tx:
                if lock(tx, owner) is None:
                    continue
                if numbers := expiry.overdue(tx, owner):  # they may have been written to since
                    expire_conversations(tx, owner, numbers)
                    self._database.mark_for_wiping(tx)
                erasure.delete_owner_if_empty(tx, owner)
