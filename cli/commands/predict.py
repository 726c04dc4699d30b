"""`labelsieve predict`."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ...datasets.columns import Columns
from ...datasets.storage.paths import is_same
from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from ...schemas.wording import counted
from ..console import say, warn, warn_of_left_out
from ..options import (
    JOB,
    ExtractorOption,
    StreamOption,
    check_raw_flags,
    file_argument,
    file_option,
    with_columns,
    with_settings,
)
from ..progress import working

app = typer.Typer()
_IN_DATASET = ("samples", "links")


@app.command(rich_help_panel="Offline")
@with_settings(*JOB)
@with_columns(readings=True)
def predict(
    settings: Settings,
    columns: Columns,
    file: Annotated[Path, file_argument(help="Parquet, CSV, .xlsx, Avro, JSON Lines, .npy or a folder.")],
    out: Annotated[
        Path | None,
        file_option(help="A .csv, .xlsx, .jsonl or .parquet file. Default: JSON Lines on stdout, unless --events."),
    ] = None,
    events: Annotated[Path | None, file_option(help="Also write the events to this file, a row for each.")] = None,
    stream: StreamOption = None,
    version: Annotated[int | None, typer.Option(metavar="N", help="Default: the version being served.")] = None,
    model: Annotated[
        Path | None, file_option(metavar="PATH", help="A model from `models export`, in place of the job's.")
    ] = None,
    extractor: ExtractorOption = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="The file has readings or footage, which the model's recipe makes samples of.")
    ] = False,
) -> None:
    """Label a file's samples with a model version. Nothing is bought or learnt."""
    import pyarrow as pa

    from ...datasets.output.writer import write_json_lines, write_tables
    from ...datasets.samples.predicting import Outcome, predict_file
    from ...learning.events.tracker import events_of
    from ...ledger.models import load_model

    file.stat()
    check_raw_flags(columns, extractor, raw=raw)
    _check_outputs(file, out, events)
    predictor = load_model(model or settings, stream=stream, version=version)
    outcome = Outcome(for_events=[] if events else None)
    with working() as show, ExitStack() as stack:
        samples = file
        if raw:
            from ...features.raw_samples import raw_samples, recipe_of

            recipe, tasks = recipe_of(predictor.model), predictor.model.tasks
            made = stack.enter_context(raw_samples([file], recipe, columns, tasks=tasks, plots=False, show=show))
            warn_of_left_out(made.left_out)
            samples, columns = made.folder, Columns()

        def tables() -> Iterator[pa.Table]:
            for table in predict_file(predictor, samples, columns, extractor, outcome):
                show(f"Predicted {counted(outcome.rows, 'sample')}")
                yield table

        if out:
            write_tables(out, tables())
        elif events:
            # Only the events are wanted, and `outcome` gathers what they need.
            deque(tables(), maxlen=0)
        else:
            write_json_lines(sys.stdout.buffer, tables())
    for fault in outcome.first_faults:
        warn(f"{file}, {fault}")
    if outcome.bad:
        warn(f"{counted(outcome.bad, 'bad row')} got an error in place of a label")
    if out:
        say(f"Wrote {counted(outcome.rows, 'prediction')} of version {predictor.version} to {out}.")
    if events and outcome.for_events:
        name = stream or predictor.stream
        table = events_of(outcome.for_events, name, settings.for_stream(name))
        write_tables(events, [table])
        say(f"Wrote {counted(len(table), 'event')} to {events}.")


def _check_outputs(file: Path, out: Path | None, events: Path | None) -> None:
    """Refuse an output that would overwrite the input, or the other output."""
    for flag, path in (("--out", out), ("--events", events)):
        if path and path.exists():
            is_in_dataset = path.stem in _IN_DATASET and is_same(path.parent, file)
            if is_same(path, file) or is_in_dataset:
                raise LabelsieveError(f"{path} is the input; choose another {flag}")
    if events and events == out:
        raise LabelsieveError("--events and --out need a file each")
