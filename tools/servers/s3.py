"""SeaweedFS from conda-forge, as an S3 server."""

import json
import secrets
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx

from labelsieve.pipelines.flink.java import NotInstalled, program
from tools.servers.server import Server, free_ports

VERSION = "4.18"


class S3(Server):
    """It refuses requests that are not signed. `variables` point a client at it, and at nothing else.

    With `unlisting` on top of them, a client may read and write objects, but list no bucket.
    """

    stop_signal = signal.SIGKILL

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.url = f"http://127.0.0.1:{self.port}"
        self.variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.unlisting = {"AWS_ACCESS_KEY_ID": secrets.token_hex(10), "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20)}

    def prepare(self) -> list[str]:
        users = [
            _user("tests", self.variables, "Admin", "Read", "Write", "List"),
            _user("unlisting", self.unlisting, "Read", "Write"),
        ]
        (config := self.folder / "s3.json").write_text(json.dumps({"identities": users}))
        ports = ["master.port", "volume.port", "filer.port"]
        ports += [f"{each}.grpc" for each in (*ports, "s3.port")]
        free = [port for port in free_ports(len(ports) + 1) if port != self.port]
        flags = dict(zip(ports, free, strict=False)) | {
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.config": config,
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
        }
        self.spawn_options = {"cwd": self.folder}
        return [_weed(self.folder / "program"), "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]

    def ready(self) -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(self.url, trust_env=False).status_code == httpx.codes.FORBIDDEN
        return False


def _user(name: str, variables: dict[str, str], *actions: str) -> dict[str, object]:
    keys = {"accessKey": variables["AWS_ACCESS_KEY_ID"], "secretKey": variables["AWS_SECRET_ACCESS_KEY"]}
    return {"name": name, "credentials": [keys], "actions": actions}


def _weed(folder: Path) -> str:
    """Each server has its own copy, so that two can start at once. micromamba keeps the download."""
    if not (weed := folder / "bin/weed").exists():
        command = [program("micromamba", "micromamba"), "create", "--yes", "--quiet", "-p", folder]
        done = subprocess.run(
            [*command, "-c", "conda-forge", f"seaweedfs={VERSION}"], capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise NotInstalled(f"micromamba could not fetch SeaweedFS: {done.stderr[-500:]}")
    return str(weed)
