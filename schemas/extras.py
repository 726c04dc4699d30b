"""Code from outside the package: libraries that only an extra installs, and the user's own."""

import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any

from .errors import LabelsieveError


def missing_extra(what: str, extra: str) -> LabelsieveError:
    """Return the error that says how to install the `extra` that `what` needs."""
    return LabelsieveError(f"{what} needs the `{extra}` extra; in labelsieve's folder, run pip install '.[{extra}]'")


def needed(module: str, extra: str, what: str = "this") -> Any:
    """Import and return a module that the `extra` installs. If it is missing, the error says that `what` needs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise missing_extra(what, extra) from None


def users_own(name: str) -> Any:
    """Return the object that `module:name` stands for. The working folder is searched last."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    return pkgutil.resolve_name(name)
