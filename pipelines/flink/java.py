"""Java programs that are run straight from their Maven jars."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from ...schemas.errors import LabelsieveError

_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>labelsieve</groupId><artifactId>jars</artifactId><version>1</version>
  <dependencies>{}</dependencies>
</project>"""
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:2.8:copy-dependencies"
_LOGGING = "org.slf4j:slf4j-simple:2.0.17"

QUICK_START = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
"""For a JVM that does little once it is up."""


class NotInstalled(LabelsieveError):
    """A program or its jars cannot be had on this machine."""


def program(name: str, package: str) -> str:
    """Return the path of a program, or say which package has it."""
    if path := shutil.which(name):
        return path
    raise NotInstalled(f"`{name}` is not on the PATH; install {package}")


def jar_folder(artifact: str) -> Path:
    """Return where `class_path` keeps the jars of a `group:name:version`."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "labelsieve"
    return cache / f"{artifact.split(':')[1]}-{xxh3_64_hexdigest(f'{artifact} {_LOGGING}'.encode())}"


def class_path(artifact: str) -> str:
    """Return the class path of an artifact with its dependencies and a logger.

    Maven fetches them once, through the user's own mirrors.
    """
    folder = jar_folder(artifact)
    if not folder.exists():
        maven = program("mvn", "Maven")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            listed = "".join(_DEPENDENCY.format(*dependency.split(":")) for dependency in (_LOGGING, artifact))
            Path(work, "pom.xml").write_text(_POM.format(listed))
            command = [maven, "--batch-mode", "--quiet", "--strict-checksums", _COPY, "-DoutputDirectory=jars"]
            done = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
            if done.returncode:
                raise NotInstalled(f"Maven could not fetch {artifact}: {(done.stdout or done.stderr)[:500].strip()}")
            # Another process may have got there first.
            with suppress(OSError):
                Path(work, "jars").rename(folder)
    return str(folder / "*")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    return port
