"""Kafka with SASL over TLS, and an authorizer."""

import json
import subprocess
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType

from labelsieve import Settings
from labelsieve.messaging.topics import open_topics
from labelsieve.pipelines.flink.java import NotInstalled, program
from labelsieve.schemas import errors
from labelsieve.schemas.records import Topic
from tests.support.command import labelsieve, wait_for
from tests.support.data import blobs
from tests.support.needs import unavailable
from tests.support.servers import environment, running
from tools.servers.kafka import Kafka

pytestmark = [pytest.mark.kafka, pytest.mark.slow]
PASSWORD = "tr0ub4dor-and-3"
# As docs/deploy.md lists them, without the group, which only lag tools need.
RIGHTS = [
    *(("job", right, "labelsieve.") for right in ("CREATE", "DESCRIBE", "READ", "WRITE")),
    *(("camera", right, "labelsieve.samples") for right in ("DESCRIBE", "WRITE")),
]


def as_user(secured, user):
    return secured | {"kafka": secured["kafka"] | {"sasl_plain_username": user}}


def administrator(secured):
    return closing(
        KafkaAdminClient(bootstrap_servers=secured["bootstrap_servers"], **as_user(secured, "admin")["kafka"])
    )


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Settings for a broker that takes nothing else."""
    folder = tmp_path_factory.mktemp("secured")
    key, certificate, both = folder / "key.pem", folder / "certificate.pem", folder / "broker.pem"
    try:
        request = [
            program("openssl", "OpenSSL"),
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            "/CN=broker",
        ]
    except NotInstalled as error:
        unavailable(str(error))
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request, "-addext", "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    users = " ".join(f'user_{user}="{PASSWORD}"' for user in ("admin", "job", "camera"))
    login = f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:ANONYMOUS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": both,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.client.plain.sasl.jaas.config": login,
    }
    with running(Kafka(folder, protocol="SASL_SSL", properties=properties)) as broker:
        kafka = {"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN", "ssl_cafile": str(certificate)}
        kafka |= {"sasl_plain_username": "job", "sasl_plain_password": PASSWORD}
        settings = {"bootstrap_servers": broker.address, "kafka": kafka}
        with administrator(settings) as admin:
            for user, right, name in RIGHTS:
                topics = ResourcePattern(ResourceType.TOPIC, name, ACLResourcePatternType.PREFIXED)
                admin.create_acls([ACL(f"User:{user}", "*", ACLOperation[right], ACLPermissionType.ALLOW, topics)])
        yield settings


def test_the_loop_runs_and_the_password_is_written_nowhere(secured, make_job, caplog):
    caplog.set_level("INFO")
    job = make_job(rate=0.1, **secured)
    env = environment(home=job.settings.home, rate=0.1, **secured)
    samples, truth = blobs(100)
    job.publish(samples)
    job.send(Topic.SAMPLES, b"not JSON")
    shown = [labelsieve("run", "--until-idle", env=env)]
    job.answer(job.requests, truth)
    commands = [("run", "--until-idle"), ("status",), ("status", "--json"), ("tail", "dead-letters")]
    shown += [labelsieve(*command, env=env) for command in commands]
    assert job.versions[0]["human_labels"] == 10

    written = [done.stdout + done.stderr for done in shown] + [caplog.text, repr(job.settings)]
    written += [path.read_text("latin-1") for path in job.settings.home.iterdir()]
    written += [record.value.decode("latin-1") for topic in Topic for record in job.topics.read(topic)]
    assert not [text for text in written if PASSWORD in text]


def test_a_producer_needs_no_right_beyond_writing_samples(secured, tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, blobs(5)[0])))
    camera = as_user(secured, "camera")
    with open_topics(Settings(**secured)) as topics:
        labelsieve("publish", tmp_path / "rows.jsonl", "--stream", "door", env=environment(**camera), cwd=tmp_path)
        assert [record for record in topics.read(Topic.SAMPLES) if b"door" in record.value]
    with open_topics(Settings(**camera)) as topics:
        with pytest.raises(errors.NotAuthorized, match=r"Read on labelsieve\.samples"):
            list(topics.read(Topic.SAMPLES))
        with pytest.raises(errors.NotAuthorized, match=r"Describe on labelsieve\.label-requests"):
            list(topics.read(Topic.LABEL_REQUESTS))


def test_a_password_that_is_refused_later_is_no_outage(tmp_path):
    def broker_with(password, port=None):
        login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_job="{password}";'
        properties = {"sasl.enabled.mechanisms": "PLAIN", "listener.name.client.plain.sasl.jaas.config": login}
        return Kafka(tmp_path, port, "SASL_PLAINTEXT", properties)

    kafka = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "PLAIN", "partitions": 1}
    kafka |= {"sasl_plain_username": "job", "sasl_plain_password": PASSWORD}
    with running(broker_with(PASSWORD)) as first:
        topics = open_topics(Settings(bootstrap_servers=first.address, kafka=kafka))

    def refusal():
        with pytest.raises(errors.LabelsieveError) as raised:
            topics.partitions(Topic.SAMPLES)
        return not isinstance(raised.value, errors.Outage) and str(raised.value)

    with topics, running(broker_with("changed", first.port)):
        assert "refused the SASL user, password" in wait_for(refusal, 30)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sasl_plain_password": f"not-{PASSWORD}"}, "refused the sasl user, password"),
        ({"ssl_cafile": None}, "certificate verify failed"),
        ({"ssl_cafile": "missing.pem"}, "missing.pem"),
        ({"sasl_mechanism": "SCRAM-SHA-256"}, "mechanism"),
        ({"sasl_mechanism": None}, "sasl_mechanism"),
        ({"sasl_plain_username": None}, "sasl_plain_username"),
        ({"security_protocol": "PLAINTEXT"}, "security_protocol"),
    ],
)
def test_a_wrong_setting_is_named_and_the_password_is_not(secured, change, cause):
    env = environment(**secured | {"kafka": secured["kafka"] | change})
    done = labelsieve("tail", "samples", env=env, check=False)
    assert done.returncode == 1
    assert cause in done.stderr.lower()
    assert len(done.stderr.splitlines()) == 1
    assert PASSWORD not in done.stderr
