"""SASL's OAUTHBEARER on a real broker, which here takes unsigned tokens."""

import base64
import json
import sys
import time
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from labelsieve import LabelsieveError, Settings
from labelsieve.messaging.retry import with_retries
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.elements import Message
from labelsieve.schemas.errors import Outage
from labelsieve.schemas.records import STANDARD_TOPICS, Topic
from tests.support.http import serving
from tests.support.servers import running
from tools.servers.kafka import Kafka

pytestmark = [pytest.mark.kafka, pytest.mark.slow]
LIFE_SECONDS = 3
PROVIDER = """
from tests.cluster.test_kafka_oauth import token

def good(): return token()
def expired(): return token(-3_600)

busy = []
def at_times_refused(): return busy.pop() if busy else token(60)
"""


def token(seconds=LIFE_SECONDS):
    parts = {"alg": "none"}, {"sub": "job", "iat": time.time() - 7_200, "exp": time.time() + seconds}
    return "".join(f"{base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip('=')}." for part in parts)


@pytest.fixture(scope="module")
def connect(tmp_path_factory):
    login = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
    properties = {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.client.oauthbearer.sasl.jaas.config": f'{login} unsecuredLoginStringClaim_sub="broker";',
        "listener.name.client.oauthbearer.sasl.server.callback.handler.class": "BusyLogin",
        "connections.max.reauth.ms": 60_000,
    }
    kafka = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER", "partitions": 1}
    options = {"protocol": "SASL_PLAINTEXT", "plug_ins": [Path(__file__).with_name("BusyLogin.java")]}
    with running(Kafka(tmp_path_factory.mktemp("oauth"), properties=properties, **options)) as broker:
        yield lambda **more: open_topics(Settings(bootstrap_servers=broker.address, kafka=kafka | more))


def test_client_credentials_give_tokens_that_are_renewed(connect):
    forms = []

    def grant(request, body):
        if request.headers["Authorization"] != f"Basic {base64.b64encode(b'job:s3cret').decode()}":
            return 401, b'{"error": "invalid_client"}'
        forms.append(parse_qs(body.decode()))
        return 200, json.dumps({"access_token": token(), "expires_in": LIFE_SECONDS}).encode()

    with serving(grant) as url:
        client = {"oauth_token_url": url, "oauth_client_id": "job", "oauth_scope": "kafka"}
        with connect(**client, oauth_client_secret="s3cret", oauth_extensions={"logicalCluster": "a"}) as topics:
            for value in (b"early", b"late"):
                topics.send([Message(Topic.SAMPLES, None, value)])
                time.sleep(LIFE_SECONDS * (value == b"early") + 0.2)
            assert [record.value for record in topics.read(Topic.SAMPLES)] == [b"early", b"late"]
        assert forms[:2] == [{"grant_type": ["client_credentials"], "scope": ["kafka"]}] * 2
        with pytest.raises(LabelsieveError, match="oauth_token_url answers 401") as raised:
            connect(**client, oauth_client_secret="wr0ng")
        assert not isinstance(raised.value, Outage)
        assert "wr0ng" not in str(raised.value)


@pytest.fixture
def in_working_folder(tmp_path, monkeypatch):
    (tmp_path / "my_tokens.py").write_text(PROVIDER)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    monkeypatch.chdir(tmp_path)


def test_a_login_that_the_broker_is_too_busy_for_is_tried_again(connect, in_working_folder):
    with connect(oauth_token_provider="my_tokens:at_times_refused") as topics:
        busy = sys.modules["my_tokens"].busy
        for step in (
            lambda: connect(oauth_token_provider="my_tokens:at_times_refused").close(),
            lambda: topics.send([Message(Topic.LABELS, None, b"a")]),
            lambda: next(topics.read(Topic.LABELS)),
        ):
            busy += ["busy"] * 3
            with_retries(step)
            assert not busy


def test_a_function_of_the_users_gives_tokens(connect, in_working_folder):
    with connect(oauth_token_provider="my_tokens:good") as topics:
        assert len(topics.partitions(*Topic)) == len(STANDARD_TOPICS)
    for name, cause in (("expired", "refused the SASL"), ("missing", "oauth_token_provider")):
        with pytest.raises(LabelsieveError, match=cause):
            connect(oauth_token_provider=f"my_tokens:{name}")
