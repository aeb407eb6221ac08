"""Written means kept, and retries are harmless."""

import signal
from collections import Counter
from contextlib import contextmanager

import pytest
from support import processes
from support.talk import assistant, call, result, texts, user

from lastspoke import Conflict, InvalidInput, Message, Text, ToolResult

AWKWARD = [
    "nul \x00 inside",
    "lone \ud800 and \udfff",
    "two halves \ud83d" + "\ude00 stay two",
    "whole 😀 stays whole",
    "\r\n\t\u2028 \\u0000 '; DROP TABLE messages; -- %s {now} ?",
    "",
]


def test_acknowledged_batches_survive_kill_and_are_whole(url, memory):
    writer = """
        chat = Memory(url, embedder=None).conversation("c", user="ada")
        for n in range(10_000):
            batch = f"{args[0]}-{n}"
            chat.append({"role": "user", "content": batch} for _ in range(50))
            tell(batch)
    """
    acknowledged = []
    for attempt in range(4):
        process = processes.start(writer, url, attempt)
        acknowledged += [processes.hear(process) for _ in range(3 + attempt)]
        process.kill()
        acknowledged += process.communicate()[0].split()
        assert process.returncode == -signal.SIGKILL
    sizes = Counter(texts(memory.conversation("c", user="ada").messages()))
    assert set(acknowledged) <= set(sizes)
    assert set(sizes.values()) == {50}


def test_a_process_killed_inside_a_batch_leaves_none_of_it(url, memory):
    writer = """
        from lastspoke.store import conversations
        chat = Memory(url, embedder=None).conversation("c", user="ada")
        chat.append({"role": "user", "content": "kept"})
        conversations.save = lambda *_: os.kill(os.getpid(), signal.SIGKILL)  # after the inserts
        chat.append([{"role": "user", "content": "lost"}] * 3)
    """
    process = processes.start(writer, url)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert texts(memory.conversation("c", user="ada").messages()) == ["kept"]
    assert memory.user("ada").recall("lost") == []


@pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))
def test_any_text_comes_back_exactly(memory, open_memory, text):
    chat = memory.conversation("c", user="ada", system=f"s{text}", metadata={text: text})
    stored = chat.append(
        user(text, name=f"n{text}", metadata={text: [text]}),
        call(text, name=text, arguments=text),
        Message("tool", (ToolResult(text, text),)),
        assistant("to amend"),
    )
    chat.amend(stored[3].id, text=text)

    reopened = open_memory().conversation("c", user="ada")
    said, called, answered, amended = reopened.messages()
    assert (said.text, said.name, said.metadata) == (text, f"n{text}", {text: [text]})
    assert called.tool_calls[0].arguments == called.tool_calls[0].name == text
    assert answered.text == amended.text == text
    assert (reopened.info().system, reopened.info().metadata) == (f"s{text}", {text: text})


def test_a_batch_with_one_bad_message_stores_nothing(memory, chat):
    with pytest.raises(InvalidInput):
        chat.append(user("fine"), {"role": "robot", "content": "?"})
    with pytest.raises(Conflict):
        chat.append(user("fine"), user("a", id="twice"), user("b", id="twice"))
    assert not chat.exists()
    assert memory.users() == []


def test_what_is_stored_does_not_follow_the_callers_objects(chat):
    metadata = {"tags": ["a"]}
    (stored,) = chat.append(Message("user", (Text("Hi"),), metadata=metadata))
    metadata["tags"].append("b")
    assert stored.metadata == {"tags": ["a"]}


def test_a_message_id_given_twice_is_stored_once(chat):
    first = chat.append(user("Hi", id="m1"), user("Hi", id="m1"))
    again = chat.append(user("Hi", id="m1", metadata={"attempt": 2}), assistant("Hello", id="m2"))
    assert first[0] == first[1] == again[0]
    assert [message.id for message in chat.messages()] == ["m1", "m2"]


@pytest.mark.parametrize(
    "other", [user("Bye", id="m1"), assistant("Hi", id="m1"), result("c", "Hi") | {"id": "m1"}]
)
def test_the_same_id_with_other_content_is_a_conflict(chat, other):
    chat.append(user("Hi", id="m1"))
    with pytest.raises(Conflict, match="m1"):
        chat.append(user("new"), other)
    assert texts(chat.messages()) == ["Hi"]


def test_a_late_retry_does_not_undo_a_correction(chat):
    batch = [assistant("Nine to five", id="m1"), user("oops", id="m2")]
    chat.append(batch)
    chat.amend("m1", text="Nine")
    chat.retract("m2")
    chat.append(batch)
    assert texts(chat.messages()) == ["Nine"]


def test_messages_without_ids_are_all_kept(chat):
    chat.append(user("yes"), user("yes"))
    chat.append(user("yes"))
    assert texts(chat.messages()) == ["yes"] * 3


def test_ids_are_scoped_to_the_conversation_and_a_providers_may_repeat(memory, chat):
    memory.conversation("other", user="ada").append(user("There", id="m1"))
    items = [{"type": "message", "id": "msg_1", **assistant(text)} for text in "ab"]
    chat.append(user("Here", id="m1"), items)
    assert texts(chat.messages()) == ["Here", "a", "b"]


def test_processes_that_race_with_the_same_ids_store_each_once(url, memory):
    racer = """
        chat = Memory(url, embedder=None).conversation("c", user="ada", system=args[0])
        meet()
        for n in range(20):
            chat.append({"role": "user", "content": str(n), "id": str(n)})
    """
    processes.together(racer, url, 3)
    stored = memory.conversation("c", user="ada").messages()
    assert [(message.seq, message.text) for message in stored] == [
        (n + 1, str(n)) for n in range(20)
    ]


def test_a_turns_messages_wait_for_the_disk_and_its_pins_do_not(open_memory, url, monkeypatch):
    memory = open_memory(background=False)
    memory.flush()
    asking = "SHOW synchronous_commit" if url.startswith("postgres") else "PRAGMA synchronous"
    database, waited = memory._engine.database, []
    write = database.write

    @contextmanager
    def watched(**options):
        with write(**options) as tx:
            yield tx
            waited.append(tx.rows(asking)[0][0] in ("on", 2))

    monkeypatch.setattr(database, "write", watched)
    with memory.conversation(user="ada").turn("Hello") as turn:
        turn.context()
        turn.reply("Hi")
    assert waited[-3:] == [True, False, True]
