"""Loads a model version from an export or from a job's ledger."""

import os
import zipfile
from pathlib import Path

from ..datasets.storage.paths import is_local, to_path
from ..features.predictor import Predictor
from ..learning.data.storage import unpack
from ..learning.models.model import Model
from ..schemas.errors import LabelsieveError
from ..schemas.settings import Settings, load_settings

_EXPORTED = "model.npz"


def load_model(
    source: str | os.PathLike[str] | Settings | None = None, *, stream: str | None = None, version: int | None = None
) -> Predictor:
    """Return a `Predictor` for an exported model, or for one in a job's ledger.

    Args:
        source: A folder from `labelsieve models export` or the `model.npz` in it, a job's home folder, or a job's
            settings. By default, the job that `labelsieve.toml` and the environment name.
        stream: The job's stream. It is needed only if there are several.
        version: The number of a version whose weights the job still keeps. By default, the one that serves.

    Raises:
        LabelsieveError: If the stream has no model yet, or the source holds no such version.
    """
    if source is None or isinstance(source, Settings):
        return _from_ledger(source or load_settings(), stream, version)
    path = to_path(source).expanduser()
    if is_local(path) and path.is_dir() and not (path / _EXPORTED).exists():
        return _from_ledger(Settings(home=path), stream, version)
    predictor = _from_file(path / _EXPORTED if path.is_dir() else path)
    if version not in (None, predictor.version):
        raise LabelsieveError(f"{path} holds version {predictor.version}, not {version}")
    return predictor


def _from_file(path: Path) -> Predictor:
    data = path.read_bytes()
    try:
        model = unpack(data)
    except (ValueError, LookupError, TypeError, EOFError, OSError, zipfile.BadZipFile):
        model = None
    if not isinstance(model, Model):
        raise LabelsieveError(f"{path}: not a whole model from `labelsieve models export`")
    return Predictor(model)


def _from_ledger(settings: Settings, stream: str | None, version: int | None) -> Predictor:
    from .ledger import Ledger

    with Ledger(settings) as ledger:
        row = ledger.stream(stream)
        return Predictor(ledger.model(row.name, row.serving_version() if version is None else version), row.name)
