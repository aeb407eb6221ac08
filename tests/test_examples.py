import subprocess
import sys
from pathlib import Path

import pytest
from support.provider import completion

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
