"""Bad input gets the fitting error, which names the cause, and nothing is written."""

import copy
from datetime import date
from functools import reduce
from random import Random

import pytest
from support import mess
from support.rules import check_all
from support.talk import assistant, user

from lastspoke import InvalidInput, LimitExceeded, Limits, Media, Memory, Message, Text, ToolCall


def nested(depth):
    return reduce(lambda inner, _: {"k": inner}, range(depth), 1)


def circular():
    loop = []
    loop.append(loop)
    return loop


BAD_MESSAGES = {
    "Unknown role 'robot'": {"role": "robot", "content": "Hi"},
    "needs 'role'": {"content": "Hi"},
    "needs 'content'": {"role": "user", "text": "Hi"},
    "needs 'tool_call_id'": {"role": "tool", "content": "Hi"},
    "no clear role": "Hi",
    "not NoneType": None,
    "not bytes": b"Hi",
    "content must be text": user(42),
    "Unknown content type 'hologram'": user([{"type": "hologram"}]),
    "must not be empty": user("Hi", id=""),
    "id must be a str, not int": user("Hi", id=7),
    "must not contain NUL": user("Hi", id="a\x00"),
    "ISO 8601": user("Hi", created_at="last Tuesday"),
    "name must be a str": user("Hi", name=1),
    "metadata must be a dict": user("Hi", metadata=[1]),
    "holds a date": user("Hi", metadata={"day": date(2026, 1, 1)}),
    "holds nan": user("Hi", metadata={"n": float("nan")}),
    "too long for JSON": user("Hi", metadata={"n": 10**5000}),
    "key of metadata": user("Hi", metadata={1: 1}),
    "stream's chunk": {"choices": [{"delta": {}}]},
    "cannot hold a ToolCall": Message("user", (ToolCall("c", "f"),)),
    "parts must be a tuple": Message("user", "Hi"),
    "Text.text must be a str": Message("user", (Text(1),)),
    "Media.kind": Message("user", (Media("smell"),)),
}
TOO_LARGE = {
    "257 characters": user("Hi", id="x" * 257),
    "limit is 8,388,608": user("x" * 8 * 1024 * 1024),
    "metadata is nested more than 64": user("Hi", metadata=nested(65)),
    "messages is nested": circular(),
}
BAD_CALLS = {
    "user id must not be empty": lambda memory, chat: memory.user(""),
    "user id must be a str": lambda memory, chat: memory.conversation(user=None),
    "conversation id must not be empty": lambda memory, chat: memory.conversation("", user="a"),
    "namespace has 257": lambda memory, chat: memory.namespace("n" * 257),
    "system must be a str": lambda memory, chat: memory.conversation(user="a", system=1),
    "system function returns": lambda memory, chat: memory.conversation(
        user="a", system=list
    ).append(user("Hi")),
    "budget must be": lambda memory, chat: memory.conversation(user="a", budget=0),
    "no clear role": lambda memory, chat: memory.conversation(user="a", examples=["Hi"]),
    "limit must be": lambda memory, chat: chat.messages(limit=-1),
    "before must be": lambda memory, chat: chat.transcript(before="m1"),
    "key must not be empty": lambda memory, chat: chat.turn("Hi", key=""),
    "lease must be": lambda memory, chat: chat.turn("Hi", lease=0),
    "wait must be": lambda memory, chat: chat.turn("Hi", wait=float("nan")),
    "needs text or interrupted": lambda memory, chat: chat.amend("m1"),
    "query must be a str": lambda memory, chat: memory.user("a").recall(None),
    "list of tool schemas": lambda memory, chat: chat.context("Hi", tools=mess.TOOL),
    "needs a 'name'": lambda memory, chat: chat.context("Hi", tools=[{"type": "function"}]),
    "list of tool names": lambda memory, chat: chat.context("Hi").copy(tools="lookup"),
    "timeout must be": lambda memory, chat: memory.flush(timeout=-1),
}
BAD_SETTINGS = {
    "url must be a str": {"url": None},
    "url must be the path": {"url": ""},
    "embedder must be": {"embedder": 5},
    "no folder, and no hub name": {"embedder": "other"},
    "reranker must be": {"reranker": 5},
    "count_tokens must be": {"count_tokens": 4},
    "pool_size must be": {"url": "postgresql:///app", "pool_size": 0},
    "schema must be": {"url": "postgresql:///app", "schema": 'a"; DROP'},
    "timeout must be a number": {"url": "sqlite:///m.db?timeout=soon"},
}


@pytest.mark.parametrize("cause", BAD_MESSAGES | TOO_LARGE)
def test_a_bad_message(sqlite_url, cause):
    with Memory(sqlite_url, embedder=None) as memory:
        with pytest.raises(LimitExceeded if cause in TOO_LARGE else InvalidInput, match=cause):
            memory.conversation(user="ada").append(user("Fine"), (BAD_MESSAGES | TOO_LARGE)[cause])
        assert memory.users() == []


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_a_bad_argument(memory, chat, cause):
    with pytest.raises(InvalidInput, match=cause):
        BAD_CALLS[cause](memory, chat)
    assert memory.users() == []


@pytest.mark.parametrize("cause", BAD_SETTINGS)
def test_a_bad_setting(cause):
    with pytest.raises(InvalidInput, match=cause):
        Memory(**BAD_SETTINGS[cause])


def test_a_counter_that_gives_tokens_instead_of_their_number(open_memory):
    with pytest.raises(InvalidInput, match="count_tokens must return"):
        open_memory(count_tokens=str.split).conversation(user="ada").context("Hi")


def test_what_is_just_within_the_limits_is_stored(memory):
    random = Random(0)
    id = "".join(chr(random.randrange(0x20000, 0x2A000)) for _ in range(256))  # 4 bytes each
    chat = memory.namespace(id).conversation(id, user=id[::-1])
    with chat.turn(
        user("x" * (8 * 1024 * 1024 - 1000), id=id, metadata=nested(64)), key=id
    ) as turn:
        turn.reply("Stored")
    assert chat.messages()[0].metadata == nested(64)


def test_the_limits_are_settings(open_memory):
    memory = open_memory(limits=Limits(id_chars=300, message_bytes=100))
    chat = memory.conversation("c" * 300, user="ada")
    (stored,) = chat.append(assistant("Short"))
    with pytest.raises(LimitExceeded):
        chat.amend(stored.id, text="x" * 100)


def test_a_damaged_message_is_refused_or_still_renders(sqlite_url):
    """Replaces one value anywhere in a valid message with junk."""

    def slots(value):
        keys = (
            value
            if isinstance(value, dict)
            else range(len(value))
            if isinstance(value, list)
            else ()
        )
        for key in keys:
            yield value, key
            yield from slots(value[key])

    refused = 0
    with Memory(sqlite_url, embedder=None) as memory:
        chat = memory.conversation(user="ada")
        for seed in range(3000):
            random = Random(seed)
            message = copy.deepcopy(mess.message(random))
            holder, key = random.choice(list(slots(message)))
            holder[key] = random.choice(
                [None, 1, True, "", "x", "\ud800", [], [1], {}, {"a": []}, object()]
            )
            try:
                context = chat.context([user("Hi"), message])
            except InvalidInput:
                refused += 1
            else:
                check_all(context)
    assert 500 < refused < 2500
