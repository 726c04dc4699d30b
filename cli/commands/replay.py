"""`labelsieve replay`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Column, Table

from ...datasets.columns import Columns
from ...datasets.storage.paths import is_local
from ...schemas.settings import Settings
from ..console import out, printable, say, warn
from ..options import (
    GOALS,
    OFFLINE_CAP,
    SPENDING,
    OfflineStreamOption,
    file_argument,
    file_option,
    with_columns,
    with_settings,
)
from ..progress import working

app = typer.Typer()

_VENDOR = "Simulated vendor"


@app.command(rich_help_panel="Offline")
@with_settings("seed", *GOALS, "multi_label", *SPENDING, max_per_day=OFFLINE_CAP)
@with_columns()
def replay(
    settings: Settings,
    columns: Columns,
    dataset: Annotated[
        Path, file_argument(metavar="DATASET", help="A dataset folder, or one file of labelled samples.")
    ],
    folder: Annotated[Path, file_option("--out", metavar="DIR", help="Where the results and the report go.")],
    strategies: Annotated[
        list[str] | None,
        typer.Option("--strategy", metavar="NAME", help="How samples are picked. Repeat it to compare. Default: auto."),
    ] = None,
    batches: Annotated[
        int | None, typer.Option(help="How many batches the train rows come in. Default: 20.", show_default=False)
    ] = None,
    stream: OfflineStreamOption = None,
    vendor_delay: Annotated[int, typer.Option(help="Batches until an answer comes.", rich_help_panel=_VENDOR)] = 0,
    vendor_error: Annotated[float, typer.Option(help="The share answered wrongly.", rich_help_panel=_VENDOR)] = 0,
    vendor_loss: Annotated[float, typer.Option(help="The share never answered.", rich_help_panel=_VENDOR)] = 0,
    surroundings: Annotated[
        int | None,
        typer.Option(
            min=0, max=100, help="It marks every period within so many rows of each pick.", rich_help_panel=_VENDOR
        ),
    ] = None,
) -> None:
    """Show what a strategy would have bought and reached on data that already has labels."""
    from ...learning.selection.strategies.registry import strategy_for
    from ...pipelines.file_samples import daily_cap, read_whole
    from ...pipelines.replay import report
    from ...pipelines.replay.data import Dataset
    from ...pipelines.replay.replay import Replay
    from ...pipelines.replay.vendor import Flaws

    flaws = Flaws(vendor_delay, vendor_error, vendor_loss)
    shared = settings.for_stream(stream or "")
    surroundings = shared.surroundings if surroundings is None else surroundings
    caps = [cap for cap in (shared.max_labels, daily_cap(settings)) if cap is not None]
    shared = shared.model_copy(update={"max_labels": min(caps, default=None), "surroundings": surroundings or 0})
    settings_by_strategy = [
        shared.model_copy(update={"strategy": name}) for name in dict.fromkeys(strategies or [shared.strategy])
    ]
    for candidate in settings_by_strategy:
        strategy_for(candidate)
    data = Dataset.of(read_whole(dataset, columns), shared.seed, shared)
    for warning in data.warnings:
        warn(warning)
    if is_local(folder):
        folder.mkdir(parents=True, exist_ok=True)
    count = min(20, len(data.train)) if batches is None else batches
    with working() as show:
        player = Replay(data, count, flaws, progress=lambda name, done: show(f"{name}: batch {done} of {count}"))
        comparison = player.compare(settings_by_strategy)
    summary = report.summarise(player, comparison, shared.seed)
    report.write(folder, dataset.resolve().name, comparison, summary)
    out.print(_table(summary["runs"]))
    for line in summary["verdict"]:
        say(line)
    say(f"Tested on {len(data.test):,} rows ({data.held_out}). Report: {folder / 'report.html'}")


def _table(runs: list[dict[str, Any]]) -> Table:
    counts = {"labels": "labels"}
    if any(run["periods_drawn"] for run in runs):
        counts = {"answers": "labels", "periods": "periods_drawn"}
    numbers = (Column(name, justify="right") for name in (*counts, "share", "accuracy", "macro F1", "mean recall"))
    table = Table("picks", *numbers, box=None)
    for run in runs:
        shares = (
            "-" if run[name] is None else f"{run[name]:.1%}"
            for name in ("share", "accuracy", "macro_f1", "mean_recall")
        )
        table.add_row(printable(run["name"]), *(f"{run[name]:,}" for name in counts.values()), *shares)
    return table
