from contextlib import ExitStack, closing

import pytest
from support.serving import Echo, InProcess, InThread, new_key

from lastspoke import Agent
from lastspoke.server import create_app


@pytest.fixture
def key(url):
    return new_key(url)


@pytest.fixture
def echo():
    return Echo()


@pytest.fixture
def serve(open_memory, key, echo):
    """Starts another instance on the test's database."""
    with ExitStack() as started:

        def serve(memory=None, **options):
            options = {"agent": Agent(echo, system="Be brief."), **options}
            app = create_app(memory or open_memory(background=False), **options)
            return started.enter_context(closing(InThread(app, key)))

        yield serve
        echo.go.set()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def bare(serve):
    """One with no model."""
    return serve(agent=None)


@pytest.fixture
def start():
    """Starts a command that serves, in a process."""
    with ExitStack() as started:
        yield lambda *arguments, **options: started.enter_context(
            closing(InProcess(*arguments, **options))
        )
