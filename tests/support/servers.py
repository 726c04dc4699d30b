"""Real servers in tests."""

import json
from contextlib import contextmanager

from labelsieve.connectors.java import NotInstalled
from tests.support.needs import unavailable


@contextmanager
def running(server):
    """Start a server, or skip the test if this machine lacks it."""
    try:
        server.start()
    except NotInstalled as error:
        unavailable(str(error))
    try:
        yield server
    finally:
        server.stop()


def environment(**settings):
    """Settings as the variables that give them to a command: `labelsieve(..., env=environment(**on_kafka))`."""
    return {
        f"LABELSIEVE_{name.upper()}": json.dumps(value) if isinstance(value, dict) else str(value)
        for name, value in settings.items()
    }
