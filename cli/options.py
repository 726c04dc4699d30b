"""Flags that several commands share. Each sets the setting of the same name."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..schemas.settings import Settings, load_settings

JOB = ("home", "bootstrap_servers", "ledger")
PICKING = ("strategy", "seed")
SPENDING = ("rate", "max_labels", "max_per_day", "max_open")

StreamOption = Annotated[str | None, typer.Option("--stream", help="The stream, if the job has several.")]

_METAVARS = {"home": "DIR", "bootstrap_servers": "HOST:PORT", "ledger": "URL", "strategy": "NAME"}
_TYPES: dict[str, type] = {"home": Path, "bootstrap_servers": str, "ledger": str, "strategy": str, "rate": float}
_Command = Callable[..., None]


def with_settings(*names: str) -> Callable[[_Command], _Command]:
    """Give a command these flags and `--config`, and pass it the result as `settings`."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in (*names, "config")}
            command(settings=load_settings(**flags), **arguments)

        own = [each for name, each in inspect.signature(command).parameters.items() if name != "settings"]
        config = _flag("config", Path, "The settings file, in place of labelsieve.toml.", "FILE")
        parameters = [
            *own,
            *(_flag(name, _TYPES.get(name, int), _help(name), _METAVARS.get(name)) for name in names),
            config,
        ]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
        return wrapper

    return decorate


def _help(name: str) -> str:
    field = Settings.model_fields[name]
    return f"{field.description}{'' if field.default is None else f' Default: {field.default}.'}".replace("`", "")


def _flag(name: str, kind: type, text: str, metavar: str | None) -> inspect.Parameter:
    option = typer.Option(f"--{name.replace('_', '-')}", help=text, metavar=metavar, rich_help_panel="Settings")
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
