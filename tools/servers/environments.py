"""Python environments for programs whose dependencies clash with labelsieve's."""

import shutil
import subprocess
import sys
from pathlib import Path

from labelsieve.pipelines.flink.java import NotInstalled

_FOLDER = Path(__file__).parents[2] / ".servers"


def environment_with(package: str, version: str) -> Path:
    """Install a package from PyPI by itself, unless that has been done, and return its `bin` folder."""
    environment = _FOLDER / f"{package}-{version}"
    python, done = environment / "bin/python", environment / ".installed"
    if done.exists():
        return python.parent
    installer = ["uv", "pip", "install", "--python", python] if shutil.which("uv") else [python, "-m", "pip", "install"]
    for command in ([sys.executable, "-m", "venv", "--clear", environment], [*installer, f"{package}=={version}"]):
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise NotInstalled(f"{package} cannot be installed: {result.stderr[-1_000:]}")
    done.touch()
    return python.parent
