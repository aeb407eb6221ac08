"""What a test does when the machine lacks something."""

import os

import pytest


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason} CI must run every test.")
    pytest.skip(reason)
