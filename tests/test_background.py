"""The queue of derived work, its thread, and life without the embedder."""

import gc
import threading
from pathlib import Path

import pytest
from support import processes
from support.talk import exchanges, user

from lastspoke import Memory, ModelError
from lastspoke.recall.embedders.onnx import default_embedder

VECTORS = "SELECT COUNT(*) FROM vectors"
QUEUE = "SELECT kind FROM work ORDER BY kind"


@pytest.fixture
def before_embedding(monkeypatch, embedder):
    """Puts a function in front of the real embedder."""
    assert default_embedder.ready()
    real = default_embedder.embed
    return lambda hook: monkeypatch.setattr(
        default_embedder, "embed", lambda text: hook(text) or real(text)
    )


def test_embedding_happens_by_itself(open_memory, embedder, sql):
    open_memory(**embedder).conversation(user="ada").append(exchanges(40))
    processes.eventually(lambda: sql(VECTORS) == [(80,)])


def test_with_no_language_model_learning_stays_queued_and_flush_succeeds(
    open_memory, embedder, sql
):
    memory = open_memory(background=False, **embedder)
    chat = memory.conversation(user="ada")
    chat.append(user("Hi there, Bob"))
    chat.end()
    assert sql(QUEUE) == [("embed",), ("fold",), ("reflect",)]
    assert memory.flush() is True
    assert (sql(QUEUE), sql(VECTORS)) == ([("fold",), ("reflect",)], [(1,)])
    assert sql("SELECT DISTINCT due_at FROM work") == sql("SELECT ended_at FROM conversations")


def test_close_drains_and_what_is_left_stays_queued(open_memory, embedder, sql):
    with open_memory(**embedder) as memory:
        memory.conversation(user="ada").append(exchanges(5))
    assert sql(VECTORS) == [(10,)]

    for memory, timeout in [
        (open_memory(**embedder), 0),
        (open_memory(background=False, **embedder), 30),
    ]:
        memory.conversation(user="ada").append(exchanges(50))
        memory.close(timeout)
    assert sql(VECTORS) < [(110,)]
    later = open_memory(background=False, **embedder)
    assert later.flush(timeout=0) is False
    assert later.flush() is True
    assert sql(VECTORS) == [(210,)]


def test_a_stuck_embedder_delays_no_write(open_memory, embedder, before_embedding, sql):
    stuck, release = threading.Event(), threading.Event()
    before_embedding(lambda text: stuck.set() or not release.wait(60))
    memory = open_memory(**embedder)
    chat = memory.conversation(user="ada")
    chat.append(user("First", id="m1"))
    assert stuck.wait(30)
    chat.append(user("Second"))
    chat.retract("m1")
    assert memory.flush(timeout=0.1) is False
    release.set()
    assert memory.flush()
    assert sql("SELECT entry FROM vectors") == [(2,)]


def test_one_failing_user_makes_flush_raise_and_blocks_nobody(
    open_memory, embedder, before_embedding, sql
):
    broken = ["user: poison"]
    before_embedding(lambda text: text in broken and 1 / 0)
    memory = open_memory(background=False, **embedder)
    for name in ("poison", "fine"):
        memory.conversation(user=name).append(user(name))
    for _ in range(2):
        with pytest.raises(ModelError, match="ZeroDivisionError"):
            memory.flush()
    assert sql(VECTORS) == [(1,)]
    broken.clear()
    assert memory.flush()
    assert sql(VECTORS) == [(2,)]


@pytest.mark.parametrize(
    "loss", ["UPDATE work SET lease_token = 1, lease_until = 0", "UPDATE owners SET epoch = 1"]
)
def test_a_worker_that_lost_its_claim_commits_nothing(
    open_memory, embedder, before_embedding, sql, loss
):
    embedded = []
    before_embedding(lambda text: embedded.append(text) or (len(embedded) == 1 and sql(loss)))
    memory = open_memory(background=False, **embedder)
    memory.conversation(user="ada").append(user("Once"))
    assert memory.flush()
    assert (embedded, sql(VECTORS)) == (["user: Once"] * 2, [(1,)])


def test_a_process_that_never_closes_exits_and_leaves_its_work_to_the_next(
    url, open_memory, embedder, sql
):
    careless = """
        memory = Memory(url)
        memory.conversation(user="ada").append([{"role": "user", "content": "word " * 200}] * 200)
        turn = memory.conversation(user="bob").turn("Hi").__enter__()
        while "onnxruntime" not in sys.modules:
            time.sleep(0.01)
        time.sleep(0.3)
    """
    assert processes.run(careless, url) == ("", "")
    assert sql("SELECT MAX(lease_until) FROM work") == [(0,)]
    assert open_memory(**embedder).flush()
    assert sql(VECTORS) == [(201,)]


def test_a_dropped_memory_takes_its_thread_with_it(sqlite_url, embedder):
    memory = Memory(sqlite_url)
    memory.conversation(user="ada").append(user("Hi"))
    thread = memory._engine.worker._thread
    del memory
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


def test_without_the_embedder_there_is_one_warning_and_keywords_and_vectors_come_later(
    url, open_memory, embedder, tmp_path, dead_port
):
    offline = """
        with Memory(url) as memory:
            for text in ("I drive a red Toyota", "I play the cello"):
                memory.conversation(user="ada").append({"role": "user", "content": text})
                assert memory.flush()
            tell(memory.user("ada").recall("toyota")[0].text)
    """
    env = {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{dead_port}"}
    out, err = processes.run(offline, url, env=env)
    assert out == "I drive a red Toyota\n"
    (warning,) = err.splitlines()
    assert "lastspoke download" in warning

    memory = open_memory(**embedder)
    memory.flush()
    assert memory.user("ada").recall("Which vehicle?")[0].text == "I drive a red Toyota"


def test_an_embedder_that_arrives_later_is_picked_up_by_the_running_process(
    sqlite_url, embedder, tmp_path
):
    patient = """
        from lastspoke.recall.embedders import network
        with Memory(url) as memory:
            memory.conversation(user="ada").append({"role": "user", "content": "I drive a Toyota"})
            memory.flush()
            assert memory.user("ada").recall("vehicle") == []
            os.symlink(args[0], os.environ["HF_HUB_CACHE"])
            network._RETRY_SECONDS = 0
            memory.flush()
            tell(memory.user("ada").recall("vehicle")[0].text)
    """
    env = {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    out, err = processes.run(
        patient, sqlite_url, Path(default_embedder.download()).parents[2], env=env
    )
    assert (out, len(err.splitlines())) == ("I drive a Toyota\n", 1)
