import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.parrot import learnings
from support.provider import completion
from support.talk import call

EXAMPLES = Path(__file__).parent.parent / "examples"

pytestmark = pytest.mark.usefixtures("embedder")


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_third_call_knows_the_first_two():
    _, first, _, third = run("three_calls.py").split("--- Call")
    assert "<briefing>" not in first
    assert "Lumo 3. A new gasket fixed its leak. Prefers email" in third.partition("Customer:")[0]


def test_the_three_calls_run_on_a_providers_sdk(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    provider.replies = [completion({"content": f"Reply {n}"}) for n in range(1, 7)]
    run("three_calls.py", "openai:m")
    assert "Reply 2" in provider.requests[3]["messages"][1]["content"]
    assert 'profile: "Reply 4"' in provider.requests[4]["messages"][0]["content"]


def test_triage_asks_nothing_twice_and_the_next_reporter_gets_the_lesson():
    ada, bob = run("bug_triage.py").split("Filed.")
    assert re.findall("agent: (.+)", ada) == [
        "How can I reproduce it?",
        "What did you expect to happen?",
    ]
    assert re.search("recalled .*version 2.4", ada)
    assert re.search("recalled .*shared note: .*log attached", bob)
    assert "agent: Which version" in bob


def test_the_coachs_prompt_stays_the_same_in_two_processes():
    processes, prompts, _ = zip(
        *(line.split(" | ") for line in run("health_coach.py").splitlines()), strict=True
    )
    assert processes[0] == processes[2] != processes[1] == processes[3]
    assert set(prompts) == {"You coach ada, who wants to run 5 km and began at 0 steps."}


def test_the_front_desk_hands_over_to_billing():
    *said, state = run("front_desk.py").splitlines()
    assert [line.partition(":")[0] for line in said] == ["user", "desk", "user", "billing"]
    assert state == "{'room': 12, 'refunded': 18}"


def test_a_transcript_of_examples_reaches_the_model_and_not_the_log():
    out = run("teach_by_example.py")
    assert re.findall(r"(\w+)\(.*(ORD-\d+)", out) == [
        ("look_up", "ORD-0042"),
        ("cancel", "ORD-0042"),
    ]
    assert "315" not in out


@pytest.mark.parametrize("name", ["bug_triage", "health_coach", "front_desk", "teach_by_example"])
def test_each_runs_on_a_providers_sdk(name, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    provider.replies = [completion({"content": json.dumps(learnings(sentiment="mixed"))})]
    assert "mixed" in run(f"{name}.py", "openai:m")


def test_the_benchmark_of_examples_and_rules_judges_replies(provider):
    shouting = [completion({"content": "HI"})] * 40 + [completion({"content": "Hi"})] * 30
    provider.replies = [*shouting, completion({"content": "HI"})]
    out = run(
        "../bench/examples_or_rules.py", "openai:m", "--base-url", provider.url, "--only", "style"
    )
    assert "| capitals | 100 (84 to 100) | 100 (84 to 100) | 0 (0 to 16) | 50 (30 to 70) |" in out
    assert [len(provider.requests[n]["messages"]) for n in (0, 20, 40, 60)] == [2, 2, 8, 8]

    provider.replies = [completion(call("c", "look_up", '{"order": "4101"}'))]
    out = run(
        "../bench/examples_or_rules.py", "openai:m", "--base-url", provider.url, "--only", "tools"
    )
    assert re.findall(r"^\| [a-z ]+ \| (\d+)", out, re.MULTILINE) == ["100", "0", "0"]
