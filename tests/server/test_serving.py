"""`lastspoke serve`, in real processes, and the app inside another."""

import asyncio
import json
import os
import re
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from fastapi import FastAPI
from support.pages import TEXTS, blocks
from support.processes import eventually, lastspoke
from support.provider import HANG, Http, chunk, chunks, completion
from support.serving import InThread, bearer, deltas, new_key, on_sqlite, said
from support.talk import assistant, texts, timeless, user
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from lastspoke import Agent, AsyncMemory, Memory
from lastspoke.server import create_app

QUICK = ("--port", 0, "--keywords-only", "--no-background")
SAY = "/v1/user_message"

# No reply begins until every chat is waiting for one, so a single starved chat fails them all.
CROWD = """
import asyncio, threading
from lastspoke import Agent, ScriptedModel

threads, tasks = threading.Barrier(200, timeout=120), asyncio.Barrier(200)

def reply(context):
    return "You said: " + context.messages[-1].text

class Blocking(ScriptedModel):
    def complete(self, context, schema=None):
        threads.wait()
        return super().complete(context)

class Awaiting(ScriptedModel):
    async def acomplete(self, context):
        await tasks.wait()
        return self.complete(context)

blocking, awaiting = Agent(Blocking(then=reply)), Agent(Awaiting(then=reply))
"""

WATCHED = """
from pathlib import Path
from lastspoke import FunctionEmbedder, Memory

class Watched(FunctionEmbedder):
    def ready(self):
        Path("loaded").touch()
        return True

memory = Memory("watched.db", embedder=Watched(list, name="watched"), background=False)
"""


def streamed(text):
    return chunks(chunk({"content": text}, "stop"))


def held(first, rest, go):
    return Http(200, (f"data: {json.dumps(chunk({'content': first}))}\n\n", go, streamed(rest)))


@pytest.fixture
def instance(start, url, key, provider):
    def instance(*options):
        arguments = ("--db", url, "serve", *QUICK, "--model", "openai:m", *options)
        return start(*arguments, key=key, OPENAI_BASE_URL=provider.url, OPENAI_API_KEY="sk-SECRET")

    return instance


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_two_processes_share_a_conversation_and_one_is_killed_in_mid_stream(
    instance, provider, memory
):
    with ThreadPoolExecutor(2) as pool:
        servers = list(pool.map(lambda _: instance(), range(2)))
    doomed, survivor = servers
    token, expected = doomed.token("ada"), []
    for n in range(6):
        provider.replies = [completion(assistant(f"a{n}"))]
        servers[n % 2].post(SAY, {"text": f"q{n}"}, as_=token)
        sent = timeless(provider.requests[-1]["messages"])
        assert [each["content"] for each in sent] == [*expected, f"q{n}"]
        expected += [f"q{n}", f"a{n}"]

    provider.replies = [held("Half of", " it", threading.Event()), streamed("All of it")]
    line = doomed.socket(token, conversation_id="chat-1")
    line.send("message", text="Last", id="k")
    heard = line.opening + line.until("delta")
    doomed.kill()
    with pytest.raises(ConnectionClosed):
        line.until()

    line = survivor.socket(token, conversation_id="chat-1", after=13)
    after = line.opening + line.say("Last", id="k")  # once the dead holder's lease has run out
    expected += ["Last", "All of it"]
    assert (said(heard + after), deltas(after)) == (expected, "All of it")
    assert texts(memory.conversation("chat-1", user="ada").messages()) == expected
    assert len(provider.requests) == 8


@on_sqlite
def test_a_new_system_prompt_reaches_the_chats_that_have_none_of_their_own(instance, provider):
    provider.replies = [completion(assistant("Fine"))]
    chats = "/v1/users/ada/conversations"

    def prompt_of(server, id, **more):
        server.post(SAY, {"text": "Hi", "user": "ada", "conversation_id": id, **more})
        return provider.requests[-1]["messages"][0]["content"].partition("\n")[0]

    old = instance("--system", "Old.")
    for id in ("plain", "socket", "refreshed", "handed"):
        assert prompt_of(old, id) == "Old."
    prompt_of(old, "asked", system="Asked.")
    old.post(chats, {"id": "created"})
    old.post(chats, {"id": "given", "system": "Given."})
    old.post(f"{chats}/given/fork", {"id": "fork"})
    old.post(f"{chats}/refreshed/refresh", {"system": "Refreshed."})
    old.post(f"{chats}/handed/handoff", {"agent": "desk", "system": "Handed."})
    messages = [{"role": "system", "content": "Proxied."}, user("Hi")]
    asked = {"model": "m", "user": "ada", "messages": messages}
    old.post("/v1/chat/completions", asked, headers={"X-Lastspoke-Conversation": "proxied"})
    old.close()

    new = instance("--system", "New.")
    previews = {
        id: new.post(f"{chats}/{id}/context", {"input": "Hi"})["explanation"]["pieces"][0]["text"]
        for id in (each["id"] for each in new.get(chats)["data"])
    }
    assert previews == {
        **dict.fromkeys(("plain", "socket", "created"), "New."),
        **{id: f"{id.title()}." for id in ("refreshed", "handed", "asked", "given", "proxied")},
        "fork": "Given.",
    }
    for id in previews.keys() - {"socket", "handed"}:
        assert prompt_of(new, id) == previews[id]
    assert new.get(f"{chats}/plain/turns/1/context")["request"]["messages"][0]["content"] == "Old."
    provider.replies = [streamed("Fine")]
    new.socket(new.token("ada"), conversation_id="socket").say("Hi")
    assert provider.requests[-1]["messages"][0]["content"].startswith("New.")


@pytest.mark.parametrize(
    ("url", "agent"),
    [("sqlite", "crowd:blocking"), ("postgres", "crowd:awaiting")],
    indirect=["url"],
)
def test_two_hundred_chats_wait_for_a_model_together(start, url, agent, key, tmp_path):
    (tmp_path / "crowd.py").write_text(CROWD)
    server = start("--db", url, "serve", *QUICK, "--guests", "--agent", agent, cwd=tmp_path)

    async def chat(n):
        address, headers = f"ws{server.url[4:]}/v1/ws", bearer(f"{n:032}")
        async with connect(address, additional_headers=headers, proxy=None, open_timeout=120) as ws:
            if n == 0:  # with all the others waiting, the server still serves
                await asyncio.to_thread(eventually, lambda: len(stored) == 199, 120)
                await asyncio.to_thread(server.get, "/v1/users", as_=key)
            await ws.send(json.dumps({"type": "message", "text": f"I am {n}"}))
            heard = []
            while not heard or heard[-1]["type"] not in ("done", "error"):
                heard.append(json.loads(await ws.recv()))
                stored.update({n} if heard[-1]["type"] == "message" else ())
            return said(heard)

    async def crowd():
        return await asyncio.gather(*map(chat, range(200)))

    stored = set()
    assert asyncio.run(crowd()) == [[f"I am {n}", f"You said: I am {n}"] for n in range(200)]


@on_sqlite
def test_a_shutdown_finishes_the_replies_and_the_log_names_nobody(instance, provider, memory):
    server, go = instance(), threading.Event()
    provider.replies = [Http(401, {"error": {"message": "Bad key sk-SECRET for PRIVATE"}})]
    token = server.token("zebedee")
    server.post(SAY, {"text": "PRIVATE", "conversation_id": "failed"}, as_=token, status=502)
    server.post("/v1/users/zebedee/notes", {"text": ["PRIVATE"]}, status=422, q="PRIVATE")

    provider.replies = [held("Good", "bye", go)]
    line = server.socket(token, conversation_id="socket")
    line.send("message", text="PRIVATE")
    line.until("delta")
    bodies = {
        SAY: {"text": "PRIVATE", "conversation_id": "http"},
        "/v1/chat/completions": {"model": "m", "messages": [user("PRIVATE")]},
    }
    with ThreadPoolExecutor(2) as pool:
        responses = [
            pool.submit(server.send, "POST", path, body | {"user": "zebedee", "stream": True})
            for path, body in bodies.items()
        ]
        eventually(lambda: len(provider.requests) == 4)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionClosed, match="1012"):
            line.until()
        go.set()
        assert all("bye" in each.result().text for each in responses)
    assert server.process.wait(30) == 0
    chats = memory.user("zebedee").conversations()[1:]
    assert [texts(each.messages()) for each in chats] == [["PRIVATE", "Goodbye"]] * 3
    assert provider.heads[-1][1]["Authorization"] == "Bearer sk-SECRET"
    assert "POST /v1/users/{user_id}/notes 422" in server.output
    assert not re.search(f"PRIVATE|SECRET|zebedee|{token}|{server.key}|sign-in", server.output)


@on_sqlite
def test_a_reply_that_outlasts_the_drain_is_kept_as_far_as_it_came(instance, provider, memory):
    server = instance("--drain", 1, "--upstream", f"{provider.url}/other", "--max-frame", 500)
    provider.replies = [{}]
    server.get("/v1/models")
    assert "Authorization" not in provider.heads[0][1]  # OpenAI's key is not for another upstream
    with pytest.raises(ConnectionClosed, match="1009"):
        server.socket(server.key, user="ada").say("x" * 500)

    provider.replies = [held("Good", "bye", threading.Event())]
    line = server.socket(server.key, user="ada", conversation_id="today")
    line.send("message", text="Hi")
    line.until("delta")
    provider.replies = [HANG]
    with ThreadPoolExecutor(1) as pool:
        body = {"text": "Hi", "user": "bob"}
        waiting = pool.submit(server.post, SAY, body, status=503)
        eventually(lambda: len(provider.requests) == 2)
        server.process.send_signal(signal.SIGTERM)
        assert waiting.result()["error"]["code"] == "shutting_down"
    assert server.process.wait(30) == 0
    last = memory.conversation("today", user="ada").messages()[-1]
    assert (last.text, last.interrupted) == ("Good", True)
    assert "Traceback" not in server.output


def test_a_first_run_with_no_model_prints_a_link_and_workers_share_their_metrics(start, sqlite_url):
    server = start("--db", sqlite_url, "serve", *QUICK, "--workers", 2)
    (code,) = re.findall(f"{server.url}/#sign-in=(.+)", server.output)
    key = server.post("/sign-in", {"code": code})["key"]
    assert server.get("/v1/me", as_=key)["can_answer"] is False

    def alone(path):  # on a new connection, which either worker may take
        return httpx2.get(server.url + path, trust_env=False)

    assert {alone("/readyz").status_code for _ in range(20)} == {200}
    counted = 'lastspoke_requests_total{method="GET",route="/readyz",status="200"} 20.0'
    assert all(counted in alone("/metrics").text for _ in range(5))
    port = server.url.rpartition(":")[2]
    assert "in use" in lastspoke("--db", sqlite_url, "serve", "--port", port, status=1)[1]
    server.process.terminate()
    assert server.process.wait(30) == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [(("--agent", "json:dumps"), "not an Agent"), (("--system", "Hi"), "Pass --model")],
)
def test_a_mistake_is_one_line(sqlite_url, options, cause):
    assert cause in lastspoke("--db", sqlite_url, "serve", *QUICK, *options, status=1)[1]


def test_it_is_alive_but_not_ready_without_its_database(dead_port):
    with (
        Memory(f"postgresql://127.0.0.1:{dead_port}/app", embedder=None) as memory,
        closing(InThread(create_app(memory), "lsk_any")) as server,
    ):
        server.get("/healthz")
        for path in ("/readyz", "/v1/users"):
            error = server.get(path, status=503)["error"]
            assert error["code"] == "storage_error"
            assert str(dead_port) not in error["message"]


def test_mounted_in_another_application(sqlite_url, echo):
    host, memory = FastAPI(), AsyncMemory(sqlite_url, embedder=None)
    host.mount("/my memory", create_app(memory, agent=Agent(echo)))
    with closing(InThread(host, new_key(sqlite_url), "/my%20memory")) as server:
        server.get("/v1/users", as_=None, status=401)
        token = server.token("a%2Fb")
        server.get("/v1/users", as_=token, status=403)
        assert said(server.socket(token).say("Hi")) == ["Hi", "You said: Hi"]
        assert server.get("/v1/users")["data"] == [{"id": "a/b"}]
        assert server.get("/openapi.json")["servers"] == [{"url": "/my memory"}]
        assert "web/main.js" in server.send("GET", "/").text
    asyncio.run(memory.close())


def test_a_backup_is_taken_while_writes_go_on(sqlite_url, tmp_path):
    copy, done = tmp_path / "it's a copy.db", threading.Event()
    with Memory(sqlite_url, embedder=None) as memory, ThreadPoolExecutor(1) as pool:
        chat = memory.conversation("today", user="ada")

        def write():
            while not done.wait(0.01):
                chat.append(user("Hi"), assistant("Hello"))

        writing = pool.submit(write)
        try:
            eventually(chat.exists)
            before = len(chat.messages())
            assert "Wrote" in lastspoke("--db", sqlite_url, "backup", copy)[0]
        finally:
            done.set()
        writing.result()
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert "exists already" in lastspoke("--db", sqlite_url, "backup", copy, status=1)[1]
    with closing(sqlite3.connect(copy)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with Memory(copy, embedder=None, migrate=False) as restored:
        chat = restored.conversation("today", user="ada")
        (appended,) = chat.append(user("After"))
        assert appended.seq > before
        assert texts(chat.messages()) == ["Hi", "Hello"] * (appended.seq // 2) + ["After"]


def test_a_backup_that_cannot_be_made_says_why_and_leaves_nothing(tmp_path, dead_port):
    postgres = f"postgresql://127.0.0.1:{dead_port}/app"
    for url, cause in ((tmp_path / "typo.db", "no such file"), (postgres, "pg_dump")):
        assert cause in lastspoke("--db", url, "backup", tmp_path / "copy.db", status=1)[1]
    assert list(tmp_path.iterdir()) == []


def test_the_documented_dump_and_restore(postgres_url, postgres_binaries, tmp_path):
    server, _, schema = postgres_url.rpartition("schema=")
    (script,) = (each for each in blocks("deployment.md", "sh") if "pg_dump" in each)
    dump, restore = script.replace("--schema lastspoke", f"--schema {schema}").splitlines()
    env = {"URL": server[:-1], "PATH": f"{postgres_binaries}:{os.environ['PATH']}"}
    for text, command in (("Kept", dump), ("Lost", restore), ("After", "true")):
        with Memory(postgres_url, embedder=None) as memory:
            memory.conversation(user=text).append(user(text))
            users = [each.id for each in memory.users()]
        subprocess.run(command, shell=True, cwd=tmp_path, env=env, check=True)
    assert users == ["After", "Kept"]


@pytest.mark.skipif(not shutil.which("curl"), reason="The server's first example: it needs curl.")
def test_the_documented_first_requests(start, tmp_path):
    server = start("--db", "memory.db", "serve", *QUICK, cwd=tmp_path)
    (script,) = blocks("server.md", "bash")
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = ["bash", "-ec", script.replace("http://127.0.0.1:8000", server.url)]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, check=True)
    assert re.search(rb'"request":.*<briefing>.*Hotel Aurora.*<now>.*"layer":"clock"', done.stdout)


def test_the_docs_name_every_route():
    written = " ".join(TEXTS.values()).replace("T/", "C/turns/{}/")
    written = written.replace("C/", "U/conversations/{}/")
    written = re.sub(r"\{\w*\}", "{}", written.replace("U/", "/v1/users/{}/"))
    named = set(re.findall(r"/[\w/{}-]+", written)) | {"/v1/users/{}"}
    paths = create_app(Memory(":memory:")).openapi()["paths"]
    assert {re.sub(r"\{\w*\}", "{}", path) for path in paths} - named == set()


def test_the_embedder_is_loaded_before_the_first_request_is_answered(start, tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED)
    start("serve", "--port", 0, "--app", "watched:memory", cwd=tmp_path)
    assert (tmp_path / "loaded").exists()
