"""`make images`."""

import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

import typer

from labelsieve.schemas.errors import LabelsieveError
from tools.images.checks import run_demo, run_on_flink
from tools.images.engines import find_engine

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def images(
    engine: Annotated[
        Literal["docker", "podman", "buildah"] | None, typer.Option(help="Default: the first that works.")
    ] = None,
    base: Annotated[str | None, typer.Option(help="An image of Debian bookworm with Python 3.11 and pip.")] = None,
    video: Annotated[bool, typer.Option(help="Install the video extra, and embed a frame from S3.")] = True,
) -> None:
    """Build the worker and job images. Then run the demo in the first, and a small job on Flink from both."""
    found = find_engine([engine] if engine else ["docker", "podman", "buildah"])
    arguments = {"BASE": base} if base else {}
    if not video:
        arguments["EXTRAS"] = "postgres,protobuf,s3"
    worker, job = (f"labelsieve-{target}:{version('labelsieve')}" for target in ("worker", "job"))
    found.build("worker", worker, arguments)
    found.build("job", job, arguments)

    run_demo(found, worker)
    with tempfile.TemporaryDirectory(prefix="labelsieve-images-") as folder:
        # Under root, PostgreSQL runs as another user, who must pass through.
        Path(folder).chmod(0o711)
        run_on_flink(found, worker, job, Path(folder), with_frame=video)
    print(f"{found.program} built {worker} and {job}, and the job ran from them.")


try:
    app(prog_name="python -m tools.images")
except (LabelsieveError, subprocess.CalledProcessError) as error:
    sys.exit(f"error: {error}")
