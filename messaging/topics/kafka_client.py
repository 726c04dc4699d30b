"""kafka-python's connections, changed so that they read in large blocks, tell why they failed, and bootstrap again."""

import random
import socket
import ssl
import time
from pathlib import Path
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from pydantic import SecretStr

from ...schemas.errors import LabelsieveError
from ...schemas.settings import KafkaSettings

TIMEOUT_MS = 10_000
_PASSING_REFUSALS = ("Too many connects", "Session too short", "Cannot change principals")
"""Amazon MSK's words for too many logins in a second, and for credentials that are just being renewed."""
_RECEIVE_BYTES = 4 * 2**20
"""Each read waits for the interpreter lock, so kafka-python's 4 KB starves a busy job."""


def is_login_refusal(error: Exception | None) -> bool:
    """Return whether an error is a refused login that trying again will not mend."""
    refused = isinstance(error, errors.SaslAuthenticationFailedError | errors.UnsupportedSaslMechanismError)
    return refused and not any(words in str(error) for words in _PASSING_REFUSALS)


class Connections:
    """The `options` for one job's clients, and why the last of their connections could not be made."""

    def __init__(self, servers: str, kafka: KafkaSettings) -> None:
        _check_security(kafka)
        security = {name: _plain(value) for name, value in kafka if name.startswith(("security", "sasl", "ssl"))}
        self.options: dict[str, Any] = security | {
            "bootstrap_servers": [server.strip() for server in servers.split(",")],
            "client_id": "labelsieve",
            "bootstrap_timeout_ms": TIMEOUT_MS,
            "reconnect_backoff_max_ms": 2_000,
            "kafka_client": self._client,
        }
        if kafka.sasl_mechanism == "OAUTHBEARER":
            from .kafka_tokens import Tokens

            self.options["sasl_oauth_token_provider"] = Tokens(kafka)
        self._failure: tuple[float, Exception | None] = 0, None

    def failure_since(self, moment: float) -> Exception | None:
        """Return why a connection has failed since a monotonic time. kafka-python only logs that, and times out."""
        failed_at, cause = self._failure
        return cause if failed_at >= moment else None

    def note_failure(self, cause: Exception) -> None:
        self._failure = time.monotonic(), cause

    def _client(self, **options: Any) -> KafkaNetClient:
        selector = NetworkSelector(**options)
        return KafkaNetClient(selector, _Manager(self, selector, **options))


class _Manager(KafkaConnectionManager):  # type: ignore[misc]
    def __init__(self, connections: Connections, selector: NetworkSelector, /, **options: Any) -> None:
        super().__init__(selector, **options)
        self._connections = connections
        self._made_at = time.monotonic()

    def get_connection(self, node_id: Any, **options: Any) -> Any:
        cause = self._connections.failure_since(self._made_at)
        # A new client would offer a refused password again until its time is up, which can lock the account.
        if cause and is_login_refusal(cause) and not self.bootstrapped:
            raise cause
        return super().get_connection(node_id, **options)

    def least_loaded_node(self) -> Any:
        """Return the node to ask. Once all known brokers have failed, only a bootstrap server can name others."""
        known = [broker.node_id for broker in self.cluster.brokers()]
        if not all(node in self._backoff for node in known):
            return super().least_loaded_node()
        nodes = [*known, *(broker.node_id for broker in self.cluster.bootstrap_brokers())]
        ready = [node for node in nodes if not self.connection_delay(node)]
        connected = [node for node in ready if node in self._conns and self._conns[node].connected]
        return random.choice(connected or ready) if ready else None

    async def _connect(self, node: Any, connection: Any, reset_backoff_on_connect: bool = True, **options: Any) -> None:
        # kafka-python counts a connection as made before its login, and so would repeat a failed one with no pause.
        connection.init_future.add_errback(self._connections.note_failure)
        connection.init_future.add_errback(lambda _: self.update_backoff(node.node_id))
        if reset_backoff_on_connect:
            connection.init_future.add_callback(lambda _: self.reset_backoff(node.node_id))
        await super()._connect(node, connection, reset_backoff_on_connect=False, **options)

    async def _build_transport(self, node: Any, **options: Any) -> Any:
        transport = await super()._build_transport(node, **options)
        transport._sock_recv = lambda: _receive(transport._sock)
        return transport


def _receive(connection: socket.socket) -> tuple[bytes, Exception | None]:
    """Return all that a socket has, and the error that ended it.

    What came before a hang-up is passed on first: a broker refuses a password and hangs up at once.
    """
    blocks, cause = [], None
    try:
        while block := connection.recv(_RECEIVE_BYTES):
            blocks.append(block)
        cause = errors.KafkaConnectionError("the broker hung up")
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        pass
    except OSError as error:
        cause = errors.KafkaConnectionError(error)
    return b"".join(blocks), None if blocks else cause


def _check_security(kafka: KafkaSettings) -> None:
    """Raise for faults that kafka-python would meet only while connecting, and report as a time-out."""
    if kafka.security_protocol.startswith("SASL") and kafka.sasl_mechanism != "OAUTHBEARER":
        for name in ("sasl_mechanism", "sasl_plain_username", "sasl_plain_password"):
            if getattr(kafka, name) is None:
                raise LabelsieveError(f"kafka.{name} is needed with {kafka.security_protocol}")
    for name, value in kafka:
        if isinstance(value, Path) and not value.is_file():
            raise LabelsieveError(f"kafka.{name}: there is no file {value}")


def _plain(value: Any) -> Any:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return str(value) if isinstance(value, Path) else value
