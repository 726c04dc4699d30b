"""Code from outside the package: libraries that only an extra installs, and the user's own."""

import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any

from .errors import LabelsieveError


def missing_extra(what: str, extra: str) -> LabelsieveError:
    return LabelsieveError(f"{what} needs the `{extra}` extra; in labelsieve's folder, run pip install '.[{extra}]'")


def needed(module: str, extra: str, what: str = "this") -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise missing_extra(what, extra) from None


def users_own(name: str) -> Any:
    """What `module:name` stands for. The working folder is searched last."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    return pkgutil.resolve_name(name)
