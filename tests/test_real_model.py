"""One run against a real model. Set LASTSPOKE_TEST_MODEL_URL to an OpenAI-compatible server."""

import os

import pytest
from support.talk import assistant, layer, user

from lastspoke import Learnings, Memory, ModelError, OpenAIModel, is_overflow

URL = os.environ.get("LASTSPOKE_TEST_MODEL_URL")

pytestmark = [
    pytest.mark.skipif(not URL, reason="The real model's test: set LASTSPOKE_TEST_MODEL_URL."),
    pytest.mark.timeout(1200),
]


@pytest.fixture
def model():
    name = os.environ.get("LASTSPOKE_TEST_MODEL", "local")
    return OpenAIModel(name, base_url=URL, timeout=300, max_tokens=700, options={"temperature": 0})


def test_a_returning_caller_is_known(model, sqlite_url):
    with Memory(sqlite_url, model=model, reflection=False, embedder=None) as memory:
        first = memory.conversation(user="priya", system="You are a support agent. Be brief.")
        first.append(
            user("Hello, my name is Priya and I live in Lisbon."),
            assistant("Hello Priya, how can I help?"),
            user("My espresso machine leaks."),
            assistant("I will send you a new gasket."),
        )
        first.end()
        memory.flush()
        profile = memory.user("priya").profile()
        print("Profile:", profile)
        assert 0 < len(profile) <= 500

        print("Reflection:", result := first.reflect())
        assert isinstance(result, Learnings)
        cited = {source.seq for note in memory.user("priya").notes() for source in note.sources}
        assert cited <= {1, 2, 3, 4}
        print("Summary:", first.summarize())
        assert layer(first.context("Hi"), "summary")

        second = memory.conversation(user="priya", system="You are a support agent. Be brief.")
        with second.turn("In which city do I live?") as turn:
            *pieces, reply = model.stream(turn.context())
            print("Answer:", turn.reply(reply).text)
        assert "Lisbon" in "".join(pieces)
        assert memory.status().spending[0].usage.input_tokens > 0


def test_an_overflow_is_recognised(model):
    with pytest.raises(ModelError) as raised:
        model.complete("word " * 300_000)
    assert is_overflow(raised.value)
