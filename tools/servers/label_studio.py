"""Label Studio from PyPI, in an environment of its own."""

import os
import secrets
from pathlib import Path

from tools.servers.environments import environment_with
from tools.servers.server import Server

VERSION = "1.23.2"
_OFFLINE = {
    "COLLECT_ANALYTICS": "False",
    "LATEST_VERSION_CHECK": "False",
    "FEATURE_FLAGS_OFFLINE": "True",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}


class LabelStudio(Server):
    """`token` is the first user's legacy token. `variables` are further settings of the server."""

    email = "owner@example.com"

    def __init__(self, folder: Path, port: int | None = None, **variables: str) -> None:
        super().__init__(folder, port)
        self.url = f"http://127.0.0.1:{self.port}"
        self.password = secrets.token_hex(12)
        self.token = secrets.token_hex(20)
        account = {"USERNAME": self.email, "PASSWORD": self.password, "USER_TOKEN": self.token}
        ours = {f"LABEL_STUDIO_{name}": value for name, value in (account | variables).items()}
        home = {"HOME": str(self.folder), "LABEL_STUDIO_BASE_DATA_DIR": str(self.folder)}
        # Nothing else is inherited: it also reads plain names such as HOST and DEBUG.
        self.spawn_options = {"env": {"PATH": os.environ["PATH"]} | home | _OFFLINE | ours}

    def prepare(self) -> list[str]:
        program = environment_with("label-studio", VERSION) / "label-studio"
        address = ["--internal-host", "127.0.0.1", "--port", str(self.port)]
        return [str(program), "start", "--no-browser", "--enable-legacy-api-token", *address]
