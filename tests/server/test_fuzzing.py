"""Requests that schemathesis makes from the OpenAPI document, valid and not."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
from support.provider import completion
from support.serving import on_sqlite
from support.talk import assistant, user

from lastspoke import Agent, LastspokeError, ScriptedModel

EXAMPLES = os.environ.get("LASTSPOKE_TEST_EXAMPLES", "4")
CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance"

# Most requests name a conversation that exists, or they would get no further than a 404.
SETTINGS = """
[dictionaries]
users = { values = ["ada"] }
conversations = { values = ["today"] }
messages = { values = ["m1"] }
numbers = { values = [1] }

[parameters]
"path.user_id" = { dictionary = "users", probability = 0.8 }
"path.conversation_id" = { dictionary = "conversations", probability = 0.8 }
"path.message_id" = { dictionary = "messages", probability = 0.8 }
"body.user" = { dictionary = "users", probability = 0.8 }
"path.number" = { dictionary = "numbers", probability = 0.8 }
"""


@pytest.mark.timeout(3600)
@on_sqlite
def test_no_request_gets_a_500(serve, memory, provider, sql, tmp_path, caplog):
    provider.replies = [completion(assistant("Hello"))]
    server = serve(agent=Agent(ScriptedModel(then="Hello")), upstream=provider.url)
    chat = memory.conversation("today", user="ada")
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {server.key}", "--checks", CHECKS),
        *("--seed", "1", "--max-examples", EXAMPLES, "--phases", "examples,fuzzing", "--no-shrink"),
        *("--generation-database", "none", "--suppress-health-check", "all"),
    ]
    with ThreadPoolExecutor(1) as pool:
        options = {"cwd": tmp_path, "capture_output": True, "text": True}
        running = pool.submit(subprocess.run, command, **options)
        while wait([running], timeout=0.2).not_done:
            # It begins turns that it never finishes, and forgets what the next request needs.
            sql("UPDATE conversations SET lease_until = 0 WHERE lease_until > 0")
            with suppress(LastspokeError):
                chat.append(user("Hi", id="m1"))
    print(running.result().stdout)
    assert running.result().returncode == 0, running.result().stderr + caplog.text
