"""Apache's own Flink distribution, which it ships in two PyPI packages."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from labelsieve.pipelines.flink.java import NotInstalled, class_path, jar_folder, program
from labelsieve.pipelines.flink.jvm import runner_for

VERSION = os.environ.get("FLINK_VERSION", "1.20.3")
AGENT = "beam-on-loopback.jar"


def flink_home() -> Path:
    """Fetches it once. Its scripts are in the wheel, and its jars in the source archive."""
    home = jar_folder(f"org.apache.flink:flink-dist:{VERSION}")
    if not home.exists():
        jars = Path(class_path(runner_for(VERSION))).parent
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            work = Path(scratch)
            wanted = [f"apache-flink=={VERSION}", f"apache-flink-libraries=={VERSION}"]
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", *wanted]
            # The scripts are the same in every wheel, but not every Python has one.
            command += ["--python-version=3.11", "--only-binary=apache-flink"]
            done = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
            if done.returncode:
                raise NotInstalled(f"pip could not fetch Flink {VERSION}: {done.stderr[-500:]}")
            with (
                zipfile.ZipFile(next(work.glob("*.whl"))) as wheel,
                tarfile.open(next(work.glob("*.tar.gz"))) as source,
            ):
                wheel.extractall(
                    work, [name for name in wheel.namelist() if name.startswith(("pyflink/bin", "pyflink/conf"))]
                )
                source.extractall(work, filter="data")
            unpacked = next(work.glob("*/deps"))
            shutil.copytree(work / "pyflink", unpacked, dirs_exist_ok=True)
            for script in (unpacked / "bin").iterdir():
                script.chmod(0o755)
            _build_agent(next(jars.glob("javassist-*.jar")), work, unpacked)
            # Another process may have got there first.
            with suppress(OSError):
                unpacked.rename(home)
    return home


def _build_agent(javassist: Path, work: Path, home: Path) -> None:
    shutil.copy(javassist, home / "javassist.jar")
    source = Path(__file__).with_name("BeamOnLoopback.java")
    subprocess.run([program("javac", "a Java 17 JDK"), "-cp", javassist, "-d", work, source], check=True)
    with zipfile.ZipFile(home / AGENT, "w") as jar:
        jar.writestr("META-INF/MANIFEST.MF", "Premain-Class: BeamOnLoopback\nClass-Path: javassist.jar\n")
        jar.write(work / "BeamOnLoopback.class", "BeamOnLoopback.class")
