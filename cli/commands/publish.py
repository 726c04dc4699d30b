"""`labelsieve publish`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...datasets.columns import Columns, listed
from ...schemas import limits
from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings, StreamSettings
from ...schemas.wording import counted
from ..console import say, warn
from ..options import JOB, ExtractorOption, check_raw_flags, file_argument, with_columns, with_settings
from ..progress import working

if TYPE_CHECKING:
    from ...messaging.file_publisher import Sent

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
    if raw:
        if with_labels or split or extractor is not None or batch_size:
            raise LabelsieveError("--raw takes no --with-labels, --split, --extractor or --batch-size")
        _publish_raw(settings, columns, files, stream)
        return
    check_raw_flags(columns, extractor, raw=False)
    _check_files_exist(files)
    if with_labels:
        _check_labels(files, columns, settings.for_stream(stream))
    totals = _publish_samples(
        settings, columns, files, stream, batch_size, with_labels=with_labels, split=split, extractor=extractor
    )
    _report(totals, stream, with_labels=with_labels)
    if settings.multi_label and not (totals.labels and with_labels):
        say("Only a label can tell the job that its task takes sets, so give `run` the same setting: --multi-label.")


@dataclass
class _Totals:
    """What has been published so far."""

    rows: int = 0
    batches: int = 0
    labels: int = 0
    bad_rows: int = 0
    named_tasks: set[str] = field(default_factory=set)

    def add(self, path: Path, sent: "Sent") -> None:
        """Count a batch, and tell of the column names that it settled and of the first few bad rows."""
        for task in sent.names.keys() - self.named_tasks:
            say(f"The task {task.description} had no column names, and takes {listed(sent.names[task])}.")
            self.named_tasks.add(task)
        for fault in sent.faults[: max(_MOST_WARNINGS - self.bad_rows, 0)]:
            warn(f"{path}, {fault}")
        self.rows += sent.rows
        self.batches += 1
        self.labels += sent.labels
        self.bad_rows += len(sent.faults)


def _check_files_exist(files: list[Path]) -> None:
    """Fail before anything is sent if a later file is missing."""
    for path in files:
        path.stat()


def _check_labels(files: list[Path], columns: Columns, settings: StreamSettings) -> None:
    """Refuse labels that are no classes, and files of which none has a label."""
    from ...messaging.file_publisher import check_file_labels

    # A pipe can be read only once.
    has_labels = [check_file_labels(path, columns, settings) for path in files if path.is_file() or path.is_dir()]
    if len(has_labels) == len(files) and not any(has_labels):
        raise LabelsieveError(
            f"{files[0]}: labels were asked for, and none was found; name their column with --label-column "
            "(without a header, the first is column1), or leave out --with-labels"
        )


def _publish_samples(
    settings: Settings, columns: Columns, files: list[Path], stream: str, batch_size: int | None, **options: Any
) -> _Totals:
    """Send the files' samples. `options` are those of `publish_file`."""
    from ...messaging.file_publisher import known_tasks, publish_file
    from ...messaging.publisher import Publisher

    stream_settings, totals = settings.for_stream(stream), _Totals()
    size = batch_size or stream_settings.batch_size
    with Publisher(stream, settings) as publisher, working() as show:
        tasks = known_tasks(settings, stream, publisher)
        try:
            for path in files:
                for sent in publish_file(publisher, path, columns, size, stream_settings, tasks=tasks, **options):
                    totals.add(path, sent)
                    show(f"Published {counted(totals.rows, 'sample')}")
        except BaseException:
            if totals.rows:
                warn(f"stopped after {counted(totals.rows, 'sample')}; it is safe to publish them again")
            raise
    return totals


def _report(totals: _Totals, stream: str, *, with_labels: bool) -> None:
    """Say what was published. It is an error if every row was bad."""
    if totals.bad_rows:
        if totals.bad_rows >= totals.rows:
            rows = counted(totals.rows, "row")
            raise LabelsieveError(f"none of the {rows} can be used, so all end on the dead-letters topic")
        warn(f"{counted(totals.bad_rows, 'bad row')} will end on the dead-letters topic")
    say(f"Published {counted(totals.rows, 'sample')} in {counted(totals.batches, 'batch')} to the stream {stream!r}.")
    if totals.labels:
        sent_or_not = "went with them" if with_labels else "stayed behind; --with-labels sends labels"
        say(f"{counted(totals.labels, 'label')} {sent_or_not}.")


def _publish_raw(settings: Settings, columns: Columns, files: list[Path], stream: str) -> None:
    """Send readings or footage, whichever the stream's settings and the files' names call for."""
    from ...features.video.media import is_footage
    from ...messaging.publisher import Publisher
    from ...messaging.raw_files import publish_frames, publish_readings
    from ...monitoring.readings_text import too_far_apart

    sensor, video = settings.for_stream(stream).sensor, settings.for_stream(stream).video
    _check_files_exist(files)
    if not (sensor or video):
        raise LabelsieveError(f"--raw needs [streams.{stream}.sensor] or [streams.{stream}.video] in the settings")
    with Publisher(stream, settings) as publisher, working() as show:

        def show_count(count: int) -> None:
            show(f"Published {counted(count, what)}")

        if video and (not sensor or is_footage(files)):
            what = "frame"
            sent = publish_frames(publisher, files, video, show_count)
        elif sensor:
            what = "reading"
            sent = publish_readings(publisher, files, columns, sensor, show_count)
    for kind, count in sent.left_out.items():
        warn(f"left out {kind}: {count:,}")
    say(f"Published {counted(sent.count, what)} to the stream {stream!r}.")
    if sent.channels:
        say(f"Their channels are {listed(sent.channels, most=limits.CHANNELS)}.")
    if sensor and 3 * sent.slow_readings > sent.count:
        warn(too_far_apart(sent.slow_step, sensor.window))
    if sent.label_columns:
        say(f"The label column {listed(sent.label_columns)} stayed behind; `labelsieve labels import` takes labels.")
