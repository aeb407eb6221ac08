"""All SQL. Queries are grouped by topic, and run unchanged on SQLite and PostgreSQL.

Every write locks its owner's row first. One user's writes are therefore serial on both databases,
which is what lets counters commit in order and rules out deadlocks.
"""
