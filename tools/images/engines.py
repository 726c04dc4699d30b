"""The commands with which Docker, Podman and Buildah build an image and run it on this host's network."""

import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from labelsieve.pipelines.flink.java import NotInstalled

ROOT = Path(__file__).parents[2]


class Engine:
    """Docker or Podman, which take the same commands."""

    def __init__(self, program: str) -> None:
        self.program = program
        # Only Docker finds the ignore file by the Dockerfile's name in every version.
        self._build_flags = [] if program == "docker" else ["--layers", "--ignorefile=deploy/Dockerfile.dockerignore"]

    def build(self, target: str, image: str, arguments: Mapping[str, str]) -> None:
        flags = ["--file=deploy/Dockerfile", "--network=host", f"--target={target}", f"--tag={image}"]
        flags += [*self._build_flags, *_pairs("--build-arg", arguments)]
        subprocess.run([self.program, "build", *flags, "."], cwd=ROOT, check=True)

    @contextmanager
    def command(self, image: str, variables: Mapping[str, str]) -> Iterator[list[str]]:
        """Yields the command that runs the image's entry point in a new container. Its arguments go after it."""
        yield [self.program, "run", "--rm", "--init", "--network=host", *_pairs("--env", variables), image]


class Buildah(Engine):
    """It needs no daemon. Its `run` takes a working container, and ignores the entry point."""

    @contextmanager
    def command(self, image: str, variables: Mapping[str, str]) -> Iterator[list[str]]:
        entry_point = json.loads(self._ask("inspect", "--type=image", image))["OCIv1"]["config"]["Entrypoint"]
        container = self._ask("from", "--pull-never", image)
        try:
            yield [self.program, "run", "--network=host", *_pairs("--env", variables), container, "--", *entry_point]
        finally:
            self._ask("rm", container)

    def _ask(self, *arguments: str) -> str:
        return subprocess.check_output([self.program, *arguments], text=True).strip()


def find_engine(names: Sequence[str]) -> Engine:
    """The first that works. Docker's client may be installed without a daemon."""
    for name in names:
        if shutil.which(name) and subprocess.run([name, "info"], capture_output=True, check=False).returncode == 0:
            return Buildah(name) if name == "buildah" else Engine(name)
    raise NotInstalled(f"no container engine works here; tried {', '.join(names)}")


def _pairs(flag: str, values: Mapping[str, str]) -> list[str]:
    return [f"{flag}={name}={value}" for name, value in values.items()]
