"""Tokens for SASL's OAUTHBEARER. kafka-python asks for one as it connects, and takes only its own errors."""

import threading
import time
from urllib.parse import quote_plus

import httpx
from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from ...schemas.errors import LabelsieveError
from ...schemas.extras import users_own
from ...schemas.settings import KafkaSettings

_TIMEOUT_SECONDS = 5
_USED_SHARE = 0.5
"""Of a token's life. A connection logs in again late in that life, and must get a newer token."""


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Gets tokens from the user's function if one is named, and otherwise by OAuth's client credentials grant."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._lock = threading.Lock()
        self._token, self._renew_at = "", 0.0
        try:
            self._provider = kafka.oauth_token_provider and users_own(kafka.oauth_token_provider)
        except (ImportError, AttributeError, ValueError) as error:
            raise LabelsieveError(f"kafka.oauth_token_provider: {error}") from None
        if not self._provider and not (kafka.oauth_token_url and kafka.oauth_client_id and kafka.oauth_client_secret):
            raise LabelsieveError(
                "OAUTHBEARER needs kafka.oauth_token_provider,"
                " or kafka.oauth_token_url, oauth_client_id and oauth_client_secret"
            )

    def token(self) -> str:
        if self._provider:
            try:
                token = self._provider()
            except Exception as error:
                raise errors.KafkaConnectionError(f"kafka.oauth_token_provider raised {error!r:.200}") from None
            if not isinstance(token, str):
                raise errors.SaslAuthenticationFailedError("kafka.oauth_token_provider must return the token as text")
            return token
        with self._lock:
            if time.monotonic() >= self._renew_at:
                self._token, seconds = self._fetch()
                self._renew_at = time.monotonic() + _USED_SHARE * seconds
            return self._token

    def extensions(self) -> dict[str, str]:
        return self._kafka.oauth_extensions

    def _fetch(self) -> tuple[str, float]:
        """Return a new token, and the seconds that it lasts."""
        kafka = self._kafka
        form = {"grant_type": "client_credentials"} | ({"scope": kafka.oauth_scope} if kafka.oauth_scope else {})
        secret = kafka.oauth_client_secret.get_secret_value() if kafka.oauth_client_secret else ""
        # RFC 6749, section 2.3.1.
        login = quote_plus(kafka.oauth_client_id or ""), quote_plus(secret)
        try:
            answer = httpx.post(kafka.oauth_token_url or "", data=form, auth=login, timeout=_TIMEOUT_SECONDS)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise errors.KafkaConnectionError(f"kafka.oauth_token_url gives no token: {error}") from None
        status = f"kafka.oauth_token_url answers {answer.status_code} {answer.reason_phrase}"
        if answer.is_server_error or answer.status_code == httpx.codes.TOO_MANY_REQUESTS:
            raise errors.KafkaConnectionError(status)
        try:
            granted = answer.json()
            return str(granted["access_token"]), float(granted.get("expires_in") or 0)
        except (ValueError, LookupError, TypeError):
            raise errors.SaslAuthenticationFailedError(f"{status}, with no token") from None
