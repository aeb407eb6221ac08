"""Learning in the background: across processes, through crashes, and within a cap."""

import signal

import pytest
from support import processes
from support.parrot import Parrot, repeat, request
from support.talk import ended, texts

from lastspoke import ModelError, Usage

FOLDER = """
    import re
    from lastspoke.learning import job, worker
    job.LEASE = worker.LEASE = float(os.environ.get("LEASE", 15))

    def fold(prompt):
        return " ".join(re.findall(r"call\\d+", prompt))
"""


def test_twenty_conversations_ended_at_once_from_four_processes_are_each_folded_once(url, memory):
    code = """
    with Memory(url, model=fold, reflection=False, embedder=None) as memory:
        chats = [memory.conversation(f"call{args[0]}{n}", user="ada") for n in range(5)]
        for chat in chats:
            chat.append({"role": "user", "content": chat.id})
        meet()
        for chat in chats:
            chat.end()
        assert memory.flush()
    """
    processes.together(FOLDER + code, url, 4)
    expected = [f"call{process}{n}" for process in range(4) for n in range(5)]
    ada = memory.user("ada")
    assert sorted(ada.profile().split()) == expected
    assert sorted(each.conversation_id for each in ada.profile_history()) == expected


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_killed_or_paused_mid_job_loses_no_fold_and_doubles_none(url, learner, fate):
    code = """
    def stale(prompt):
        meet()
        return "Stale."

    with Memory(url, model=stale, reflection=False, embedder=None) as memory:
        assert memory.flush()
    """
    ended(learner, "c", "Once.")
    worker = processes.start(FOLDER + code, url, env={"LEASE": "2"})
    try:
        processes.hear(worker)
        worker.send_signal(fate)
        assert learner.flush()
        if fate == signal.SIGSTOP:
            worker.stdin.write("\n")
            worker.send_signal(signal.SIGCONT)
            processes.finish(worker)
    finally:
        worker.kill()
    assert texts(learner.user("ada").profile_history()) == ["Once."]


def test_a_slow_model_keeps_its_job_beyond_one_lease(open_memory, gate, sql, monkeypatch):
    for module in ("job", "worker"):
        monkeypatch.setattr(f"lastspoke.learning.{module}.LEASE", 2)
    memory = open_memory(model=Parrot(fold=gate), reflection=False)
    ended(memory, "c", "Once.")
    gate.wait_until_reached()
    leased = "SELECT MAX(lease_until) FROM work"
    ((first,),) = sql(leased)
    processes.eventually(lambda: sql(leased)[0][0] > first + 2_000_000)
    assert memory.status().running == 1


def test_a_user_whose_jobs_hang_or_fail_blocks_nobody(open_memory, gate):
    def fold(context):
        if "Hang" in request(context):
            return gate(context)
        return RuntimeError("Boom") if "Fail" in request(context) else repeat(context)

    memory = open_memory(model=Parrot(fold=fold, concurrency=2), reflection=False)
    for n in range(3):
        ended(memory, f"c{n}", "Hang", who="hanging")
        ended(memory, f"c{n}", "Fail", who="failing")
    ended(memory, "c", "Fine.")
    processes.eventually(lambda: memory.user("ada").profile() == "Fine.")


def test_a_failure_backs_off_shows_in_the_status_and_can_be_retried(open_memory):
    model = Parrot(fold=ModelError("No credit", kind="quota"))
    memory = open_memory(model=model, reflection=False)
    ended(memory, "c", "Once.")
    waits = []
    for attempts in (1, 2):
        processes.eventually(
            lambda n=attempts: [f.attempts for f in memory.status().failures] == [n]
        )
        (failure,) = memory.status().failures
        waits.append(round((failure.retry_at - failure.failed_at).total_seconds()))
        if attempts == 2:
            model.replies = {}
        assert memory.retry() == 1
    assert waits == [60, 120]
    assert (failure.user_id, failure.conversation_id, failure.job) == ("ada", "c", "fold")
    assert (failure.kind, failure.error) == ("quota", "No credit")

    processes.eventually(lambda: memory.user("ada").profile() == "Once.")
    memory.flush()
    status = memory.status()
    assert (status.failed, sum(day.calls for day in status.spending)) == (0, 3)
    assert status.spending[0].usage.input_tokens == model.requests[-1].tokens


def test_the_daily_cap_holds_across_instances_and_the_rest_waits_for_tomorrow(
    open_memory, learner, parrot, sql
):
    capped = open_memory(daily_calls=2, reflection=False)
    for name in ("a", "b", "c"):
        ended(capped, "c", "Hello.", who=name)
    with pytest.raises(ModelError, match="cap of 2"):
        learner.flush()
    (failure,) = learner.status().failures
    assert (len(parrot.requests), failure.kind, failure.retry_at.hour) == (2, "capped", 0)

    sql("UPDATE spending SET day = day - 1")
    learner.flush()
    assert [each.profile() for each in learner.users()] == ["Hello."] * 3
    assert [day.calls for day in learner.status().spending] == [1, 2]
    assert Usage() not in [day.usage for day in learner.status().spending]


def test_a_memory_does_not_send_another_applications_talk_to_its_model(open_memory, learner):
    theirs = open_memory(namespace="theirs")
    ended(theirs, "c", "Private.")
    learner.flush()
    assert learner.model.requests == []
    learner.namespace("theirs").flush()
    assert theirs.user("ada").profile() == "Private."


def test_a_job_that_needs_more_than_the_daily_cap_still_finishes(open_memory):
    model = Parrot(window=1000, fold="Long.")
    memory = open_memory(model=model, daily_calls=2, reflection=False, background=False)
    ended(memory, "c", "word " * 3000)
    with pytest.raises(ModelError, match="cap of 2"):
        memory.flush()
    assert (memory.user("ada").profile(), memory.status().jobs["fold"]) == ("Long.", 1)
