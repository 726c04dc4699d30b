"""Real servers in tests."""

import ipaddress
import json
import os
import subprocess
from contextlib import closing, contextmanager, suppress
from unittest import mock

import psutil
from kafka import KafkaAdminClient, TopicPartition

from labelsieve.pipelines.flink.java import NotInstalled
from tests.support.command import COMMAND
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


def without_topic_ids():
    """Clients that are made meanwhile speak to the broker as to one of version 2.7, and so learn no ids."""
    return mock.patch.dict(KafkaAdminClient.DEFAULT_CONFIG, api_version=(2, 7))


def drop_records(settings, topic, before, partition=0):
    """Do to a Kafka partition what its retention would."""
    with closing(KafkaAdminClient(bootstrap_servers=settings.bootstrap_servers)) as admin:
        admin.delete_records({TopicPartition(settings.topic_prefix + topic, partition): before})


@contextmanager
def in_background(log, *arguments, env=None):
    """A command that runs until it is stopped, with what it prints in the file `log`."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*COMMAND, *map(str, arguments)], env=os.environ | (env or {}), stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(90)
        finally:
            process.kill()
            print(log.read_text())


def family(process):
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def listening_hosts(processes):
    hosts = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            hosts += [each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
    return hosts


def assert_all_on_loopback(processes):
    hosts = listening_hosts(processes)
    assert len(hosts) > 10
    assert [host for host in hosts if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback] == []
