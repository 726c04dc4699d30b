"""The `labelsieve` program."""

import atexit
import gc
import importlib
import logging
import os
import pkgutil
import sys
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperGroup, TyperOption

from ..schemas.errors import LabelsieveError
from . import commands
from .console import err, printable, say

_PANELS = ["Start", "Run", "Label", "Watch", "Control", "Offline"]
_PLACEHOLDERS = {"int": "N", "float": "NUMBER"}
_STORE_LIBRARIES = ("botocore", "aiobotocore", "aiohttp", "s3fs", "gcsfs", "google", "adlfs", "azure")


class _InOrderOfUse(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(
            self.commands, key=lambda name: (_PANELS.index(vars(self.commands[name])["rich_help_panel"]), name)
        )


def _placeholder(self: Any, ctx: Any) -> str:
    """Return the word that stands for an option's value in the help.

    Typer would show Python's type, such as `<bool>` or `<list[Path]>`, and has no setting for it.
    """
    if not isinstance(self, TyperOption) or self.is_flag:
        return ""
    return next((word for kind, word in _PLACEHOLDERS.items() if kind in self.bare_type()), "TEXT")


TyperArgument.display_type = TyperOption.display_type = _placeholder  # type: ignore[method-assign]
app = typer.Typer(cls=_InOrderOfUse, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{_module.name}").app)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"labelsieve {version('labelsieve')}")
        raise typer.Exit


@app.callback()
def labelsieve(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Buy labels only for the samples that teach the most. Start with `labelsieve demo`."""


def main() -> None:
    """Run the command line. An error that the user can mend becomes one line and the exit status 1."""
    # Collecting the libraries' objects on the way out would take a tenth of a short command's time.
    atexit.register(gc.freeze)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    # Libraries report the same outages as we do, at length, and Beam warns of cloud packages on import.
    handler.addFilter(logging.Filter("labelsieve"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    try:
        app(prog_name="labelsieve")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        message = _message_for(error)
        if message is None:
            raise
        err.print(f"error: {printable(message)}", style="red", soft_wrap=True)
        sys.exit(1)


def _message_for(error: Exception) -> str | None:
    """Return one line for an error that the user can mend, or None for a bug, which keeps its traceback."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, FileNotFoundError) and not error.errno:
        return f"{error}: No such file or directory"
    if isinstance(error, LabelsieveError | OSError) or type(error).__module__.startswith(_STORE_LIBRARIES):
        return str(error)
    return None
