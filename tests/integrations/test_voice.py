"""LiveKit and Pipecat: no database delays or drops a reply, and no write is lost to an outage."""

import asyncio
import logging
import sqlite3
import threading
from contextlib import asynccontextmanager, closing

import pytest
from drivers import Check, as_text, livekit, pipecat
from drivers.pipecat import until
from support import postgres
from support.talk import texts

from lastspoke import InvalidInput, Limits

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def in_livekit(chat, *steps, load=30, deadline=30):
    model = livekit.Model(*steps)
    async with livekit.call(chat, model, load=load, deadline=deadline) as (session, memory):

        async def say(text):
            await session.run(user_input=text)

        yield say, model, memory
    await memory.close()


@asynccontextmanager
async def in_pipecat(chat, *steps, load=30, deadline=30):
    model = pipecat.Model(*steps)
    async with pipecat.call(chat, model, load_deadline=load, deadline=deadline) as caller:
        yield caller.say, model, caller.memory


@pytest.fixture(params=[in_livekit, in_pipecat])
def call(request):
    return request.param


@pytest.fixture
def stall():
    """A token counter that holds up every context while it is cleared."""

    class Stall(threading.Event):
        def __call__(self, text):
            self.wait()
            return len(text) // 4

    yield (made := Stall())
    made.set()


@pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
async def test_hanging_up_ends_the_conversation(call, chat):
    async with call(chat, "Hello.") as (say, _, _):
        await say("Hi")
    assert (await chat.info()).ended_at is not None


async def test_a_call_in_which_nothing_was_said_stores_nothing(call, chat):
    async with call(chat):
        pass
    assert not await chat.exists()


@pytest.mark.usefixtures("told")
async def test_the_reply_goes_ahead_of_slow_recall(call, open_memory, stall, caplog):
    stall.set()
    chat = open_memory(count_tokens=stall).conversation(user="ada")
    async with call(chat, Check(), "No idea.", "Green.", deadline=0.05) as (say, model, memory):
        stall.clear()
        await say("Which suitcase is mine?")
        stall.set()
        memory._live._deadline = 30
        await say("Think, which suitcase?")
    assert ["<memory>" in as_text(each) for each in model.requests] == [False, False, True]
    assert "without recall" in caplog.text
    assert len(await chat.transcript()) == 4


@pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
async def test_history_that_loads_late_is_added_once_it_is_there(call, open_memory, stall):
    chat = open_memory(count_tokens=stall).conversation(user="ada")
    await chat.append({"role": "user", "content": "From before"})
    async with call(chat, "One.", "Two.", load=0.05, deadline=0.05) as (say, model, memory):
        await say("First")
        stall.set()
        await until(lambda: memory._live.opening)
        await say("Second")
    early, late = map(as_text, model.requests)
    assert "From before" not in early
    assert [late.count(each) for each in ("From before", "First", "One.", "Second")] == [1] * 4
    assert late.index("From before") < late.index("First")


async def test_writes_wait_out_a_locked_file_in_order(call, open_memory, url, caplog):
    chat = open_memory(timeout=0.05).conversation(user="ada")
    await chat.append({"role": "user", "content": "Zero"})
    with closing(sqlite3.connect(url, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        async with call(chat, Check(), "One.", "Two.") as (say, _, memory):
            await say("First")
            await say("Second")
            await until(lambda: "will try again" in caplog.text)
            assert not await memory.close(timeout=0.05)
            assert "are not stored" in caplog.text
            other.execute("ROLLBACK")
    assert texts(await chat.transcript()) == ["Zero", "First", "One.", "Second", "Two."]
    assert (await chat.info()).ended_at is not None


async def test_a_call_goes_on_while_postgres_is_down(call, open_memory, postgres_binaries):
    with postgres.Server(postgres_binaries) as server:
        async with open_memory(server.url, timeout=0.5) as memory:
            chat = memory.conversation(user="ada")
            await asyncio.to_thread(server.stop)
            async with call(chat, "One.", "Two.", load=0.05, deadline=0.05) as (say, _, link):
                await say("First")
                await say("Second")
                await asyncio.to_thread(server.start)
                assert await link.close(timeout=60)
            assert texts(await chat.transcript()) == ["First", "One.", "Second", "Two."]


async def test_a_message_that_cannot_be_stored_does_not_hold_up_the_rest(call, open_memory, caplog):
    chat = open_memory(limits=Limits(message_bytes=1000)).conversation(user="ada")
    async with call(chat, "Too long.", "Yes.") as (say, _, memory):
        await say("word " * 300)
        await say("Short")
    assert texts(await chat.transcript()) == ["Too long.", "Short", "Yes."]
    assert not await memory.close()
    assert any(each.levelno == logging.ERROR and "limit" in each.message for each in caplog.records)


async def test_bad_arguments_are_refused_at_once(call, chat, memory):
    for given, options, cause in [
        (memory, {}, "Expected a conversation"),
        (chat, {"deadline": -1}, "deadline"),
        (chat, {"load": "soon"}, "deadline"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            async with call(given, **options):
                pass
