"""The Java side: Beam's Flink runner, which brings Flink with it."""

import json
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from ...schemas.errors import LabelsieveError
from .java import QUICK_START, program

FLINK_VERSIONS = ("1.20", "2.0", "2.1", "2.2")
"""Beam has a runner for each. A Flink of our own is the first, unless `--flink_version` names another."""

# Flink's serialisers reflect on these packages.
_OPENS = [f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "util", "nio", "util.concurrent")]


def runner_for(flink_version: str = FLINK_VERSIONS[0]) -> str:
    """Return the Maven artifact of Beam's runner for a version of Flink, such as 2.1.3."""
    if (minor := ".".join(re.findall(r"\d+", flink_version)[:2])) not in FLINK_VERSIONS:
        raise LabelsieveError(f"Flink {flink_version:.40} is not supported; use one of {', '.join(FLINK_VERSIONS)}")
    return f"org.apache.beam:beam-runners-flink-{minor}:{version('apache-beam')}"


def java_command(main_class: str, jars: str, *, runs_tasks: bool) -> list[str]:
    """Return the command that runs a class of Beam or Flink for as long as its standard input is open.

    Beam's servers in it listen on loopback.
    """
    program("javac", "a Java 17 JDK")
    launcher = str(Path(__file__).with_name("OnLoopback.java"))
    options = _OPENS if runs_tasks else [*_OPENS, *QUICK_START]
    return [program("java", "Java 17"), *options, "-cp", jars, launcher, main_class]


def on_loopback(folder: Path, rest_port: int) -> dict[str, object]:
    """Return Flink's configuration for a cluster on this machine alone."""
    hosts = ("rest.address", "rest.bind-address", "jobmanager.rpc.address", "jobmanager.bind-host")
    return dict.fromkeys((*hosts, "taskmanager.host", "taskmanager.bind-host"), "127.0.0.1") | {
        "rest.port": rest_port,
        "io.tmp.dirs": str(folder),
        "execution.checkpointing.dir": f"file://{folder / 'checkpoints'}",
    }


def write_config(folder: Path, config: Mapping[str, object]) -> None:
    (folder / "config.yaml").write_text("".join(f"{name}: {json.dumps(value)}\n" for name, value in config.items()))
