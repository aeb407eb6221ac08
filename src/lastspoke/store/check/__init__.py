"""Verifies a database's invariants, for `lastspoke check`."""
