"""Flags that several commands share."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ..datasets.columns import CHANNELS, SHEET_DATES, SOURCES, TIME_UNITS, USUAL_NAMES, Columns
from ..datasets.storage.paths import to_path
from ..datasets.values.time_names import checked_zone
from ..schemas.errors import LabelsieveError
from ..schemas.settings import Settings, load_settings

_LABEL_NAMES = {
    "id": ("request_id", "sample_id", "id"),
    "label": USUAL_NAMES["label"],
    "time": ("answered_at",),
} | {name: (name,) for name in ("annotator", "source", "start", "end")}
JOB = ("home", "bootstrap_servers", "ledger")
PICKING = ("strategy", "seed")
SPENDING = ("rate", "max_labels", "max_per_day", "max_open")
OFFLINE_CAP = "If set, the most labels to buy, since one command counts as one day."
GOALS = ("objective", "target_accuracy")
MONEY = ("price", "max_spend_per_month")

ExtractorOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="What made the features, in place of the file's column. '' is none.")
]
StreamOption = Annotated[str | None, typer.Option("--stream", help="The stream, if the job has several.")]
OfflineStreamOption = Annotated[str | None, typer.Option("--stream", help="Use this stream's settings.")]

file_argument = functools.partial(typer.Argument, parser=to_path, metavar="FILE")
file_option = functools.partial(typer.Option, parser=to_path, metavar="FILE")
"""Every file and folder that a command takes may be in an object store."""

_METAVARS = {"home": "DIR", "bootstrap_servers": "HOST:PORT", "ledger": "URL", "strategy": "NAME", "objective": "NAME"}
_TYPES: dict[str, type] = {
    "home": Path,
    "bootstrap_servers": str,
    "ledger": str,
    "strategy": str,
    "objective": str,
    "multi_label": bool,
    "rate": float,
    "target_accuracy": float,
    "price": float,
    "max_spend_per_month": float,
}
_TIME_UNITS = (*TIME_UNITS, SHEET_DATES)
_Command = Callable[..., None]


def with_settings(*names: str, **helps: str) -> Callable[[_Command], _Command]:
    """Give a command these flags and `--config`, and pass it the result as `settings`. `helps` replace some texts."""

    flags = [_flag(name, _TYPES.get(name, int), helps.get(name) or _help(name), _METAVARS.get(name)) for name in names]
    config = _flag("config", Path, "The settings file, in place of labelsieve.toml.", "FILE")
    return _with_flags("settings", [*flags, config], load_settings)


def with_columns(
    *fields: str, numbers: str | None = "feature", readings: bool = False
) -> Callable[[_Command], _Command]:
    """Give a command the flags that describe a file's columns, by default for all fields, and pass it `columns`.

    `numbers` says what the file's other columns are: each a "feature" or a "channel", or None in a file of labels. With
    `readings`, the file may hold either samples or readings.
    """
    fields = fields or tuple(
        name for name in USUAL_NAMES if name not in ("features", "extractor", "probabilities", "unknown_classes")
    )

    return _with_flags("columns", _column_flags(fields, numbers, readings), functools.partial(_columns, fields))


def _column_flags(fields: Sequence[str], numbers: str | None, readings: bool) -> list[inspect.Parameter]:
    """Return the flags of `with_columns`, in the order in which the help shows them."""
    flag = functools.partial(_flag, panel="Columns")
    usual_names = USUAL_NAMES if numbers else _LABEL_NAMES
    flags = []
    if numbers:
        flags.append(flag(f"{numbers}_columns", str, "Names or patterns such as 'f*', comma-separated.", "NAMES"))
    if numbers == "feature":
        flags.append(flag("category_columns", str, "Categories, though they hold numbers or many values.", "NAMES"))
    flags += [
        *(flag(f"{name}_column", str, f"Default: {', '.join(usual_names[name])}.", "NAME") for name in fields),
        flag("time_unit", str, f"Of times given as numbers: {', '.join(_TIME_UNITS)}.", "UNIT"),
        flag("time_zone", str, "Of dates that state none, such as -05:00 or America/Chicago. Default: UTC.", "ZONE"),
        flag("day_first", bool, "How to read a date such as 03/04/2025.", None, opposite="/--month-first"),
        flag("header_row", int, "The header's line, from 1. Default: it is looked for.", "N"),
        flag("sheet", str, "Of a workbook that has several tables.", "NAME"),
    ]
    if numbers:
        flags.append(flag("missing", str, "Numbers or words that mark a missing value, such as -9999,ERR.", "MARKERS"))
    if readings:
        flags.append(flag("channel_columns", str, "Of readings: names or patterns, comma-separated.", "NAMES"))
    if numbers == "channel" or readings:
        flags += [
            flag("channel_name_column", str, "In a long table, says which channel a row's value is of.", "NAME"),
            flag("sample_rate", float, "Readings a second, in place of a time column.", "HZ"),
            flag("file_names", str, f"What each file is: one of the {SOURCES}, or {CHANNELS} of its folder.", "KIND"),
        ]
    return flags


def _columns(fields: Sequence[str], **flags: Any) -> Columns:
    """Check the values of the column flags, and return what they say of a file."""
    _check_column_flags(flags)
    names = {field: flags.get(f"{field}_column") for field in (*fields, "channel_name")}
    passed_on = ("sample_rate", "file_names", "day_first", "time_unit", "time_zone", "header_row", "sheet")
    return Columns(
        {field: name for field, name in names.items() if name is not None},
        _listed(flags.get("channel_columns") or flags.get("feature_columns")) or [],
        categories=_listed(flags.get("category_columns")) or [],
        missing=_listed(flags.get("missing")),
        **{name: flags[name] for name in passed_on if name in flags},
    )


def _check_column_flags(flags: dict[str, Any]) -> None:
    if flags.get("sample_rate") is not None and not 0 < flags["sample_rate"] < math.inf:
        raise typer.BadParameter("must be a positive number", param_hint="--sample-rate")
    if flags["header_row"] is not None and flags["header_row"] < 1:
        raise typer.BadParameter("lines count from 1", param_hint="--header-row")
    if flags["time_zone"] is not None and not checked_zone(flags["time_zone"]):
        raise typer.BadParameter("write it as -05:00, UTC or America/Chicago", param_hint="--time-zone")
    _check_choice(flags["time_unit"], _TIME_UNITS, "--time-unit")
    _check_choice(flags.get("file_names"), (SOURCES, CHANNELS), "--file-names")


def check_raw_flags(columns: Columns, extractor: str | None, *, raw: bool) -> None:
    """Refuse the flags of readings without --raw, and those of samples with it."""
    if raw and extractor is not None:
        raise LabelsieveError("--raw takes no --extractor")
    if not raw and (columns.sample_rate or columns.file_names or "channel_name" in columns.named):
        raise LabelsieveError("--sample-rate, --file-names and --channel-name-column are for readings, so need --raw")


def _listed(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def _check_choice(given: str | None, choices: tuple[str, ...], flag: str) -> None:
    if given not in (None, *choices):
        raise typer.BadParameter(f"choose one of {', '.join(choices)}", param_hint=flag)


def _with_flags(
    target: str, flags: list[inspect.Parameter], build: Callable[..., Any]
) -> Callable[[_Command], _Command]:
    """Put `flags` in place of the parameter `target`, which gets what `build` makes of them."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            built = build(**{flag.name: arguments.pop(flag.name) for flag in flags})
            command(**{target: built}, **arguments)

        other_parameters = [
            parameter for name, parameter in inspect.signature(command).parameters.items() if name != target
        ]
        wrapper.__signature__ = inspect.Signature([*other_parameters, *flags])  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in (*other_parameters, *flags)}
        return wrapper

    return decorate


def _help(name: str) -> str:
    field = Settings.model_fields[name]
    return f"{field.description}{'' if field.default is None else f' Default: {field.default}.'}".replace("`", "")


def _flag(
    name: str, kind: type, text: str, metavar: str | None, panel: str = "Settings", opposite: str = ""
) -> inspect.Parameter:
    option = typer.Option(f"--{name.replace('_', '-')}{opposite}", help=text, metavar=metavar, rich_help_panel=panel)
    option.parser = to_path if metavar == "FILE" else None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
