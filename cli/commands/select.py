"""`labelsieve select`."""

from pathlib import Path
from typing import Annotated

import typer

from ...datasets.columns import Columns
from ...datasets.storage.paths import signed_link
from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from ...schemas.wording import counted
from ..console import say, warn
from ..options import (
    OFFLINE_CAP,
    PICKING,
    SPENDING,
    OfflineStreamOption,
    file_argument,
    file_option,
    with_columns,
    with_settings,
)
from ..progress import working

app = typer.Typer()


@app.command(rich_help_panel="Offline")
@with_settings(*PICKING, "objective", "multi_label", *SPENDING, max_per_day=OFFLINE_CAP)
@with_columns()
def select(
    settings: Settings,
    columns: Columns,
    pool: Annotated[
        Path, file_argument(metavar="POOL", help="A dataset folder or file. Labels in it count as already known.")
    ],
    out: Annotated[Path, file_option(help="A new .csv, .xlsx, .jsonl or .parquet file for the picks.")],
    labels: Annotated[
        list[Path] | None,
        file_option(help="Labels so far, by sample_id, such as an earlier --out. May be repeated."),
    ] = None,
    count: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many rows to pick. Default: the strategy decides.")
    ] = None,
    threshold: Annotated[
        float, typer.Option(min=0, metavar="BITS", help="Stop once the joint entropy per unlabelled row is under this.")
    ] = 0.1,
    stream: OfflineStreamOption = None,
) -> None:
    """Pick the next rows to label from a fixed pool, or say that enough are labelled."""
    from ...datasets.output.writer import write_tables
    from ...pipelines.file_samples import daily_cap, read_whole, sound_samples
    from ...pipelines.pool_selection import Archive
    from ...vendors.answer_files import read_labels

    if out.exists():
        raise LabelsieveError(f"{out} exists, and may hold labels; choose another --out")
    with working() as show:
        show("Reading")
        samples, _, warnings = sound_samples(read_whole(pool, columns))
        archive = Archive(samples, read_labels(labels or []), settings.for_stream(stream or ""))
        for warning in warnings:
            warn(warning)
        show(f"Scoring {counted(len(samples), 'sample')}")
        result = archive.next_round(threshold, count, daily_cap(settings))
    say(f"{result.labelled:,} of {counted(len(samples), 'sample')} have a label.")
    if result.bits is not None:
        side = "under" if result.bits < threshold else "not under"
        say(f"The remaining joint entropy is {result.bits:.3f} bits a row, {side} the threshold of {threshold:g}.")
    if len(result.picks):
        uris = result.picks["uri"].to_pylist() if "uri" in result.picks.column_names else []
        links = [signed_link(uri, settings.signed_buckets) for uri in uris]
        write_tables(out, [result.picks.append_column("link", [links]) if any(links) else result.picks])
        say(f"Wrote {counted(len(result.picks), 'row')} to {out}. Fill in their labels, then add --labels {out}.")
    elif result.settled or not result.unlabelled:
        say("Nothing more needs a label.")
    else:
        say("Nothing was picked, since the spending limits allow no more.")
