"""Runs the job from the images, beside servers on this host."""

import io
import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image
from s3fs import S3FileSystem
from sklearn.datasets import load_digits

from labelsieve import Publisher
from labelsieve.schemas.errors import LabelsieveError
from tools.images.engines import Engine
from tools.servers.flink import Flink, Workers
from tools.servers.kafka import Kafka
from tools.servers.postgres import Postgres
from tools.servers.s3 import S3

_SAMPLES = 100
_BUCKET = "s3://frames"
_RUN_SECONDS = 900


class _WorkersInImage(Workers):
    def __init__(self, folder: Path, command: list[str]) -> None:
        super().__init__(folder, {})
        self._command = command

    def prepare(self) -> list[str]:
        return [*self._command, "workers", "--port", str(self.port)]


def run_demo(engine: Engine, image: str) -> None:
    with engine.command(image, {}) as labelsieve:
        _run([*labelsieve, "demo"])


def run_on_flink(engine: Engine, worker_image: str, job_image: str, folder: Path, *, with_frame: bool) -> None:
    """The job image submits the job and the worker image does the work. Every sample must get its prediction."""
    with ExitStack() as stack:
        broker = stack.enter_context(Kafka(folder / "kafka"))
        database = stack.enter_context(Postgres(folder / "postgres"))
        cluster = stack.enter_context(Flink(folder / "flink", slots=1))
        variables = {"LABELSIEVE_BOOTSTRAP_SERVERS": broker.address, "LABELSIEVE_LEDGER": database.url()}

        _publish_digits(broker)
        expected = {"digits": _SAMPLES}
        if with_frame:
            variables |= _publish_frame(broker, stack.enter_context(S3(folder / "s3")))
            expected["camera"] = 1

        in_worker = stack.enter_context(engine.command(worker_image, variables))
        workers = stack.enter_context(_WorkersInImage(folder / "workers", in_worker))
        in_job = stack.enter_context(engine.command(job_image, variables))
        _run([*in_job, "run", *cluster.flags, *workers.flags, "--until-idle"])

        if (found := _predictions_by_stream(broker)) != expected:
            raise LabelsieveError(f"the job should have predicted {expected}, but predicted {found}")
        print(f"Predictions on Flink, by stream: {found}")


def _publish_digits(broker: Kafka) -> None:
    with Publisher("digits", bootstrap_servers=broker.address) as publisher:
        publisher.publish(load_digits().data[:_SAMPLES], batch="first")


def _publish_frame(broker: Kafka, store: S3) -> dict[str, str]:
    """Put a picture in a bucket and publish its uri. Returns the variables that let a worker embed it."""
    picture = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)).save(picture, "JPEG")
    keys = store.variables
    files = S3FileSystem(endpoint_url=store.url, key=keys["AWS_ACCESS_KEY_ID"], secret=keys["AWS_SECRET_ACCESS_KEY"])
    files.mkdir(_BUCKET)
    files.pipe(f"{_BUCKET}/gate.jpg", picture.getvalue())
    with Publisher("camera", bootstrap_servers=broker.address) as publisher:
        publisher.publish_frame(f"{_BUCKET}/gate.jpg")
    model_hub = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
    return keys | model_hub | {"LABELSIEVE_STREAMS": json.dumps({"camera": {"video": {"prefixes": [_BUCKET]}}})}


def _predictions_by_stream(broker: Kafka) -> dict[str, int]:
    tail = [sys.executable, "-m", "labelsieve.cli", "tail", "predictions", "--bootstrap-servers", broker.address]
    return dict(Counter(json.loads(line)["stream"] for line in subprocess.check_output(tail).splitlines()))


def _run(command: list[str]) -> None:
    """Stops it with SIGTERM, as a killed engine would leave its container running."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            if status := process.wait(_RUN_SECONDS):
                raise LabelsieveError(f"labelsieve ended with status {status} in the container")
        except subprocess.TimeoutExpired:
            raise LabelsieveError(f"labelsieve did not end within {_RUN_SECONDS} seconds in the container") from None
        finally:
            process.terminate()
