"""Forgets conversations that nothing was written to for their retention period."""

import math
import time

from lastspoke.engine.forgetting import expire_conversation
from lastspoke.store import conversations, erasure, owners
from lastspoke.store.database import Database

_SWEEP_EVERY = 60
_WIPE_EVERY = 3600  # as a wipe rewrites the whole of a SQLite file
_BATCH = 100


class Retention:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._sweep_at = self._wipe_at = -math.inf

    def sweep(self, *, at_once: bool) -> None:
        """In the background it takes one batch at a time, so that jobs start in between."""
        if not at_once and time.monotonic() < self._sweep_at:
            return
        self._sweep_at = time.monotonic() + _SWEEP_EVERY
        while self._forget_batch():
            if not at_once:
                self._sweep_at = -math.inf
                return
        if (at_once or time.monotonic() >= self._wipe_at) and self._database.needs_wiping():
            self._wipe_at = time.monotonic() + _WIPE_EVERY
            self._database.wipe()

    def _forget_batch(self) -> bool:
        """Returns whether there may be more."""
        with self._database.read() as tx:
            expired = erasure.expired(tx, _BATCH)
        for key in expired:
            with self._database.write() as tx:
                owners.epoch_of(tx, key[0], lock=True)
                row = conversations.by_number(tx, *key)
                if row and erasure.expired(tx, 1, only=key):  # it may have been written to since
                    expire_conversation(tx, row)
                    if erasure.owns_nothing(tx, row.owner):
                        erasure.delete_owner(tx, row.owner)
                    self._database.mark_for_wiping(tx)
        return len(expired) == _BATCH
