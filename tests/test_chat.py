"""`lastspoke chat`, against a provider on loopback."""

import json
import signal
import subprocess
import sys

import pytest
from support import processes
from support.parrot import learnings
from support.provider import HANG, Http, chunk, chunks, completion
from support.talk import texts, user


def saying(*pieces):
    return chunks(*(chunk({"content": each}) for each in pieces), chunk({}, "stop"))


@pytest.fixture
def arguments(url, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    return ["--db", url, "chat", "--model", "openai:m", "--keywords-only"]


def test_it_remembers_across_runs(arguments, provider, memory):
    def chat(*lines):
        return processes.lastspoke(*arguments, typed="\n".join(lines))[0]

    memory.conversation("the application's", user="me", learn=False).append(user("Not ours"))
    provider.replies = [
        Http(401, {"error": {"message": "Bad key"}}),
        saying("Hello", " Ada\x1b[2J"),
    ]
    out = chat("Hello?", "I am Ada", "/profile", "/what")
    for expected in ("Starting", "Bad key", "Hello Ada", "No profile yet"):
        assert expected in out
    assert "\x1b" not in out

    profile, reflection = (completion({"content": t}) for t in ("Is Ada.", json.dumps(learnings())))
    provider.replies = [saying("Ada."), profile, reflection, saying("Welcome back")]
    out = chat("Who am I?", "/end", "/profile", "Hi", "/context", "/quit", "Unsent")
    assert out.startswith("Continuing")
    assert "I am Ada" in json.dumps(provider.requests[2])
    assert "> Is Ada.\n" in out
    assert "the user's profile" in out.partition("Why each piece is there")[2]
    assert texts(memory.user("me").conversations()[-1].messages()) == ["Hi", "Welcome back"]


def test_ctrl_c_cuts_a_reply_short_and_the_chat_goes_on(arguments, provider):
    provider.replies = [HANG, saying("Still here")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A test run in the background inherits SIGINT as ignored.
    main = "from signal import *; signal(SIGINT, default_int_handler); import lastspoke.__main__"
    chat = subprocess.Popen([sys.executable, "-c", main, *arguments], text=True, **pipes)
    try:
        print("Hello", file=chat.stdin, flush=True)
        processes.eventually(lambda: provider.requests)
        chat.send_signal(signal.SIGINT)
        print("Again", file=chat.stdin, flush=True)
        assert "[interrupted]\n> Still here" in processes.finish(chat)[0]
    finally:
        chat.kill()


def test_with_no_model_it_says_how_to_set_one(tmp_path):
    _, error = processes.lastspoke("chat", status=1, cwd=tmp_path, LASTSPOKE_MODEL="")
    assert "--model openai:NAME" in error
    assert not list(tmp_path.iterdir())


def test_context_does_not_wait_for_another_terminals_reply(arguments, memory):
    with memory.conversation("c", user="me").turn("From elsewhere"):
        assert "From elsewhere" in processes.lastspoke(*arguments, "-c", "c", typed="/context")[0]
