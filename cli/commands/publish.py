"""`labelsieve publish`."""

from pathlib import Path
from typing import Annotated

import typer

from ...datasets.columns import Columns, listed
from ...schemas import limits
from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from ..console import say, warn
from ..options import JOB, ExtractorOption, check_raw_flags, file_argument, with_columns, with_settings
from ..progress import counted, working

app = typer.Typer()

_MOST_WARNINGS = 10


@app.command(rich_help_panel="Run")
@with_settings(*JOB, "multi_label")
@with_columns(readings=True)
def publish(
    settings: Settings,
    columns: Columns,
    files: Annotated[list[Path], file_argument(help="Parquet, CSV, .xlsx, Avro, JSON Lines, .npy or a folder.")],
    stream: Annotated[str, typer.Option(help="The stream that the samples join. It needs no set-up.")],
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, max=limits.BATCH_ROWS, metavar="N", help="The most samples in a batch. Default: 1000."),
    ] = None,
    with_labels: Annotated[
        bool, typer.Option("--with-labels", help="Send the file's labels too, to be learnt and never bought.")
    ] = False,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Send only this split, such as train.")] = None,
    extractor: ExtractorOption = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Send readings or footage, for a stream with sensor or video settings.")
    ] = False,
) -> None:
    """Send samples from files to the job. Sending a file twice handles each sample once."""
    from ...messaging.file_publisher import check_file_labels, known_tasks, publish_file
    from ...messaging.publisher import Publisher

    if raw:
        if with_labels or split or extractor is not None or batch_size:
            raise LabelsieveError("--raw takes no --with-labels, --split, --extractor or --batch-size")
        _publish_raw(settings, columns, files, stream)
        return
    check_raw_flags(columns, extractor, raw=False)
    for path in files:
        path.stat()
    # A pipe can be read only once.
    checked = [path for path in files if with_labels and (path.is_file() or path.is_dir())]
    found = [check_file_labels(path, columns, settings.for_stream(stream)) for path in checked]
    if len(found) == len(files) and not any(found):
        raise LabelsieveError(
            f"{files[0]}: labels were asked for, and none was found; name their column with --label-column "
            "(without a header, the first is column1), or leave out --with-labels"
        )
    size = batch_size or settings.for_stream(stream).batch_size
    rows = batches = labels = bad = 0
    with Publisher(stream, settings) as publisher, working() as show:
        tasks, named = known_tasks(settings, stream, publisher), set[str]()
        try:
            for path in files:
                for sent in publish_file(
                    publisher,
                    path,
                    columns,
                    size,
                    settings.for_stream(stream),
                    with_labels=with_labels,
                    split=split,
                    extractor=extractor,
                    tasks=tasks,
                ):
                    for task in sent.names.keys() - named:
                        say(f"The task {task.description} had no column names, and takes {listed(sent.names[task])}.")
                        named.add(task)
                    for fault in sent.faults[: max(_MOST_WARNINGS - bad, 0)]:
                        warn(f"{path}, {fault}")
                    rows, batches, labels, bad = (
                        rows + sent.rows,
                        batches + 1,
                        labels + sent.labels,
                        bad + len(sent.faults),
                    )
                    show(f"Published {counted(rows, 'sample')}")
        except BaseException:
            if rows:
                warn(f"stopped after {counted(rows, 'sample')}; it is safe to publish them again")
            raise
    if bad and bad >= rows:
        raise LabelsieveError(f"none of the {counted(rows, 'row')} can be used, so all end on the dead-letters topic")
    if bad:
        warn(f"{counted(bad, 'bad row')} will end on the dead-letters topic")
    say(f"Published {counted(rows, 'sample')} in {counted(batches, 'batch')} to the stream {stream!r}.")
    if labels:
        sent_or_not = "went with them" if with_labels else "stayed behind; --with-labels sends labels"
        say(f"{counted(labels, 'label')} {sent_or_not}.")
    if settings.multi_label and not (labels and with_labels):
        say("Only a label can tell the job that its task takes sets, so give `run` the same setting: --multi-label.")


def _publish_raw(settings: Settings, columns: Columns, files: list[Path], stream: str) -> None:
    from ...features.video.media import is_footage
    from ...messaging.publisher import Publisher
    from ...messaging.raw_files import publish_frames, publish_readings
    from ...monitoring.readings_text import too_far_apart

    own = settings.for_stream(stream)
    for path in files:
        path.stat()
    if not (own.sensor or own.video):
        raise LabelsieveError(f"--raw needs [streams.{stream}.sensor] or [streams.{stream}.video] in the settings")
    with Publisher(stream, settings) as publisher, working() as show:
        if own.video and (not own.sensor or is_footage(files)):
            what = "frame"
            sent = publish_frames(publisher, files, own.video, lambda count: show(f"Published {counted(count, what)}"))
        elif own.sensor:
            what = "reading"
            sent = publish_readings(
                publisher, files, columns, own.sensor, lambda count: show(f"Published {counted(count, what)}")
            )
    for kind, count in sent.left_out.items():
        warn(f"left out {kind}: {count:,}")
    say(f"Published {counted(sent.count, what)} to the stream {stream!r}.")
    if sent.channels:
        say(f"Their channels are {listed(sent.channels, most=limits.CHANNELS)}.")
    if own.sensor and 3 * sent.slow_readings > sent.count:
        warn(too_far_apart(sent.slow_step, own.sensor.window))
    if sent.label_columns:
        say(f"The label column {listed(sent.label_columns)} stayed behind; `labelsieve labels import` takes labels.")
