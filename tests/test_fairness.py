"""One slow user holds up nobody else. Each test waits for events and counts, and times nothing."""

import asyncio
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import timedelta
from functools import partial

import pytest
from support.processes import eventually
from support.serving import Echo, InThread, new_key, on_sqlite
from support.talk import texts, user

from lastspoke import Agent, AsyncMemory, FunctionEmbedder, Memory, StorageError, conversation
from lastspoke.aio import bridge, threads
from lastspoke.aio.bridge import in_thread
from lastspoke.engine import foreground
from lastspoke.internal import maintenance
from lastspoke.operation import paced, this_thread
from lastspoke.server import create_app
from lastspoke.server.rest import messages as routes
from lastspoke.store import leases, owners, sqlite_writers

on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)
PATIENCE = 90  # seconds, after which a test has hung


@contextmanager
def locking(memory, *names):
    """Holds these users' locks, as a slow write of theirs would."""
    with memory._engine.database.write() as tx:
        for name in names:
            owners.lock_or_create(tx, memory.user(name)._key)
        yield tx


def in_line(memory):
    """How many writes of this memory have a place in its longest line."""
    dialect = memory._engine.database._dialect
    lines = dialect._writers._lines if dialect.kind == "SQLite" else dialect._lines
    return max(map(len, list(lines._lines.values())), default=0)


def submit(shared, function, owner):
    """Gives a function to the shared threads, and returns a future that follows it."""
    future = Future()

    def run():
        future.set_running_or_notify_cancel()
        future.set_result(function())

    shared.submit(run, owner)
    return future


def talk(memory, name):
    with memory.conversation("c", user=name).turn("Hi") as turn:
        turn.context()
        return turn.reply("Hello").text


@pytest.fixture
def renewals(monkeypatch):
    """The outcome of each renewal so far, with the owner of its conversation."""
    seen, renew = [], leases.renew

    def watched(tx, key, *more):
        seen.append((key[0], outcome := renew(tx, key, *more)))
        return outcome

    monkeypatch.setattr(leases, "renew", watched)
    return seen


def renew_now(memory):
    keeper = memory._engine.leases
    with keeper._changed:
        for lease in keeper._held:
            lease.renew_at = 0
        keeper._changed.notify()


@on_postgres
def test_writes_that_wait_for_locked_users_hold_no_connection(open_memory):
    memory, elsewhere = open_memory(pool_size=1, background=False), open_memory(background=False)
    slow = [memory.conversation("c", user=name) for name in ("slow", "slower")]
    for chat in slow:
        chat.append(user("First"))
    with ThreadPoolExecutor(20) as pool:
        with locking(elsewhere, "slow", "slower"):
            waiting = [pool.submit(chat.append, user("Later")) for chat in slow * 10]
            eventually(lambda: in_line(memory) == 10)
            maintenance.ping(memory)
            assert talk(memory, "ada") == "Hello"
            assert texts(slow[0].messages()) == ["First"]
            assert not any(each.done() for each in waiting)
        assert sorted(each.result()[0].seq for each in waiting[::2]) == list(range(2, 12))


@on_postgres
def test_writes_that_wait_for_a_new_users_first_write_hold_one_connection(open_memory):
    memory, elsewhere = open_memory(pool_size=2, background=False), open_memory(background=False)
    talk(memory, "ada")
    chat = memory.conversation("c", user="new")
    with ThreadPoolExecutor(10) as pool, locking(elsewhere, "new"):
        waiting = [pool.submit(chat.append, user("Later")) for _ in range(10)]
        eventually(lambda: in_line(memory) == 10)
        assert talk(memory, "ada") == "Hello"
        assert not any(each.done() for each in waiting)
    assert len(chat.messages()) == 10


def test_async_writes_that_wait_leave_threads_for_everyone_else(url, open_memory):
    elsewhere = open_memory(background=False)
    slow_users = [f"slow{n}" for n in range(7)]  # whose running calls alone would take every thread
    for name in ("ada", *slow_users):
        talk(elsewhere, name)

    async def main():
        async with AsyncMemory(url, embedder=None, background=False) as memory:
            ada = memory.conversation("c", user="ada")
            await ada.append(user("Warm"))
            chats = [memory.conversation("c", user=name) for name in slow_users * 2]
            chats += chats[:1] * 30
            with locking(elsewhere, *slow_users):
                waiting = [asyncio.create_task(chat.append(user("Later"))) for chat in chats]
                taken = threads._THREADS_FOR_ONE + 12
                await asyncio.to_thread(eventually, lambda: bridge._threads._threads == taken)
                await in_thread(maintenance.ping, memory.blocking)
                assert len(await ada.messages()) == 3
                assert len(await chats[1].messages()) == 2
                if url.startswith("postgres"):  # SQLite has one lock for all writes
                    await ada.append(user("Still heard"))
                assert not any(each.done() for each in waiting)
            await asyncio.gather(*waiting)
            assert len(await chats[0].messages()) == 34

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


@on_sqlite
@pytest.mark.parametrize("call", ["append", "remember", "turn"])
def test_one_users_slow_calls_take_two_threads_and_the_rest_queue(url, call):
    inside, go = [], threading.Event()

    def redact(text):
        if text == "Large":
            inside.append(text)
            assert go.wait(PATIENCE)
        return text

    async def main():
        async with AsyncMemory(url, embedder=None, background=False, redact=redact) as memory:
            chat = memory.conversation("c", user="flood")
            slow = {
                "append": lambda: chat.append(user("Large")),
                "remember": lambda: chat.user.remember("Large"),
                "turn": lambda: in_thread(chat.turn, "Large"),
            }[call]
            flood = [asyncio.create_task(slow()) for _ in range(20)]
            try:
                await asyncio.to_thread(eventually, lambda: len(inside) >= 2)
                await memory.conversation("c", user="ada").append(user("Hi"))
                assert len(inside) == 2
            finally:
                go.set()
            await asyncio.gather(*flood)

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


@pytest.mark.parametrize("others_are_active", [True, False])
def test_a_costly_user_runs_one_call_at_a_time_and_rests_for_others(monkeypatch, others_are_active):
    monkeypatch.setattr(threads, "_COSTLY", 0)
    shared, rests = threads.Threads(), []
    gates, rest = [threading.Event() for _ in range(4)], shared._rest
    monkeypatch.setattr(shared, "_rest", lambda *a: (rests.append(a[0].owner), rest(*a)))
    calls = [submit(shared, partial(gate.wait, PATIENCE), "flood") for gate in gates]
    for ended, gate in enumerate(gates[:2], 1):
        gate.set()
        eventually(lambda ended=ended: calls[ended].running() and shared._running == 1)
        assert not any(each.running() for each in calls[ended + 1 :])
    rests.clear()
    if others_are_active:
        submit(shared, list, "ada").result()
    for gate in gates:
        gate.set()
    assert all(each.result(PATIENCE) for each in calls)
    assert rests == ["flood"] * others_are_active


@on_sqlite
def test_the_server_reads_and_indexes_large_requests_off_its_event_loop(url, monkeypatch):
    ran_on = {}

    def watch(owner, name):
        def watched(*args, inner=getattr(owner, name), **options):  # noqa: B008
            ran_on.setdefault(name, set()).add(this_thread.owner and this_thread.owner.name)
            return inner(*args, **options)

        monkeypatch.setattr(owner, name, watched)

    watch(routes, "read_messages")
    watch(routes, "JsonResponse")
    watch(conversation, "prepare_all")
    with Memory(url, embedder=None, background=False) as memory:
        app, path = create_app(memory, agent=Agent(Echo())), "/v1/users/ada/conversations/c"
        with closing(InThread(app, new_key(url))) as server:
            body, once = {"messages": [user("Hi")] * 600}, {"Idempotency-Key": "k"}
            stored = server.post(f"{path}/messages", body, headers=once, status=201)
            server.post("/v1/user_message", {"user": "ada", "conversation_id": "d", "text": "Hi"})
            server.post(f"{path}/turns", {"input": "Hi"})
    assert len(stored["data"]) == 600
    assert ran_on == {name: {"ada"} for name in ("read_messages", "JsonResponse", "prepare_all")}


@on_sqlite
def test_on_sqlite_a_renewal_goes_first_and_then_users_take_turns(url, monkeypatch, renewals):
    order, lock = [], owners.lock_or_create

    def watched(tx, key):
        order.append((key.name, len(renewals)))
        return lock(tx, key)

    async def main():
        async with (
            AsyncMemory(url, embedder=None, background=False) as memory,
            memory.conversation("c", user="talking").turn("Hi", lease=600),
        ):
            writers = memory.blocking._engine.database._dialect._writers._lines

            async def until(line, length):
                await asyncio.to_thread(
                    eventually, lambda: len(writers._lines.get(line, ())) == length
                )

            def append(name):
                return asyncio.create_task(memory.conversation("c", user=name).append(user("Hi")))

            with locking(memory.blocking, "slow"):
                monkeypatch.setattr(owners, "lock_or_create", watched)
                waiting = [append("flood") for _ in range(4)]
                await until(memory.blocking.user("flood")._key, 4)
                waiting.append(append("ada"))
                await until(None, 3)
                renew_now(memory.blocking)
                await until(None, 4)
            await asyncio.gather(*waiting)

    asyncio.run(asyncio.wait_for(main(), PATIENCE))
    assert order == [(name, 1) for name in ("flood", "ada", "flood", "flood", "flood")]


@on_postgres
def test_a_renewal_waits_for_neither_the_pool_nor_a_locked_conversation(open_memory, renewals):
    memory, elsewhere = open_memory(pool_size=1, background=False), open_memory(background=False)
    with ExitStack() as stack:
        turns = [
            stack.enter_context(memory.conversation("c", user=name).turn("Hi", lease=600))
            for name in ("slow", "ada")
        ]
        with locking(elsewhere, "slow") as tx, memory._engine.database.read() as busy:
            tx.run("UPDATE conversations SET budget = budget WHERE owner = 1")
            busy.rows("SELECT 1")
            renew_now(memory)
            eventually(lambda: len(renewals) == 2)
        assert sorted(renewals) == [(1, "locked"), (2, "renewed")]
        assert [turn.reply("Hello").seq for turn in turns] == [2, 2]


@on_sqlite
@pytest.mark.parametrize("commits", [True, False])
def test_on_sqlite_a_long_write_costs_no_turn_its_lease(open_memory, monkeypatch, commits):
    memory, elsewhere = open_memory(background=False), open_memory(background=False)

    class AMinuteLater:
        monotonic, sleep = time.monotonic, time.sleep
        time_ns = staticmethod(lambda now=time.time_ns: now() + 60 * 10**9)
        time = staticmethod(lambda now=time.time: now() + 60)

    with memory.conversation("c", user="ada").turn("Hi") as turn:
        with suppress(ZeroDivisionError), locking(elsewhere, "bulk"):
            monkeypatch.setattr(sqlite_writers, "time", AMinuteLater)
            assert 1 / commits
        assert turn.reply("Still here").seq == 2


@on_postgres
def test_each_write_in_a_line_ends_at_its_own_timeout_and_leaves_the_line(open_memory):
    memory, elsewhere = open_memory(timeout=1, background=False), open_memory(background=False)
    talk(elsewhere, "slow")
    chat = memory.conversation("c", user="slow")
    with locking(elsewhere, "slow"), ThreadPoolExecutor(5) as pool:
        errors = [each.exception() for each in [pool.submit(chat.end) for _ in range(5)]]
    assert all(type(each) is StorageError and "raise timeout" in str(each) for each in errors)
    assert in_line(memory) == 0
    assert talk(memory, "slow") == "Hello"


@on_postgres
@pytest.mark.parametrize("locked", ["before its job", "during its job"])
def test_a_locked_user_holds_up_nobodys_background_work(open_memory, sql, locked):
    elsewhere, reached, go = open_memory(background=False), threading.Event(), threading.Event()

    def embed(texts):
        reached.set()
        assert go.wait(PATIENCE)
        return [[1, len(each)] for each in texts]

    def embedded():
        return {name for (name,) in sql("SELECT name FROM owners JOIN vectors ON owner = id")}

    memory = open_memory(embedder=FunctionEmbedder(embed, name="tiny"), timeout=PATIENCE)
    elsewhere.conversation("c", user="slow").append(user("I am first in the queue."))
    elsewhere.conversation("old", user="slow", retain=timedelta(days=1)).append(user("Expired."))
    sql("UPDATE conversations SET updated_at = 0 WHERE id = 'old'")
    if locked == "during its job":
        maintenance.start_worker(memory)
        assert reached.wait(PATIENCE)
    with locking(elsewhere, "slow"):
        go.set()
        memory.conversation("c", user="ada").append(user("I come later."))
        eventually(lambda: embedded() == {"ada"})
    eventually(lambda: embedded() == {"ada", "slow"})


@on_postgres
def test_a_flush_gives_up_on_a_locked_user_at_the_databases_timeout(open_memory):
    embedder = FunctionEmbedder(lambda texts: [[1, 2]] * len(texts), name="tiny")
    memory = open_memory(embedder=embedder, timeout=1, background=False)
    elsewhere = open_memory(background=False)
    talk(elsewhere, "slow")
    with locking(elsewhere, "slow"), pytest.raises(StorageError, match="kept a row locked"):
        memory.flush(10)
    assert memory.flush()


@on_sqlite
@pytest.mark.parametrize("writers", [foreground._CROWD - 1, foreground._CROWD])
def test_background_work_gives_way_only_to_a_crowd_of_writes(open_memory, writers):
    memory = open_memory(background=False)
    with ThreadPoolExecutor(writers) as pool, locking(memory, "slow"):
        for n in range(writers):
            pool.submit(memory.conversation("c", user=f"user{n}").append, user("Hi"))
        eventually(lambda: in_line(memory) == writers + 1)
    assert bool(memory._engine._foreground._busy_until) == (writers == foreground._CROWD)


def test_a_long_loop_gives_way_to_another_users_call_but_is_not_starved(monkeypatch):
    monkeypatch.setattr(threads, "_COSTLY", 0)
    monkeypatch.setattr(threads, "_LONGEST_WAY", PATIENCE)
    shared, done, release = threads.Threads(), [], threading.Event()
    other = submit(shared, partial(release.wait, PATIENCE), "bob")
    loop = submit(shared, lambda: done.extend(paced(range(100), every=10)), "ada")
    eventually(lambda: shared._giving_way)
    assert len(done) == 10

    monkeypatch.setattr(threads, "_LONGEST_WAY", 0.001)
    assert submit(shared, lambda: sum(paced(range(100), every=10)), "eve").result(PATIENCE) == 4950
    assert not other.done()
    release.set()
    loop.result(PATIENCE)
    assert len(done) == 100
