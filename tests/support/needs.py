"""For tests that need a server, a program or a model."""

import os

import pytest


def unavailable(reason):
    """Skip on a developer's machine, but fail in CI, where a skip would hide a broken set-up."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
