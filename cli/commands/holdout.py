"""`labelsieve holdout`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...datasets.columns import Columns
from ...schemas import limits
from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from ...schemas.wording import counted
from ..console import say, warn, warn_of_left_out
from ..editing import editing, lacks_local_ledger
from ..listing import JsonOption, print_json, print_table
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

if TYPE_CHECKING:
    from ...messaging.edits.editor import Editor
    from ...messaging.file_publisher import Sent
    from ...stages.work import StreamWork

holdout = typer.Typer(no_args_is_help=True, help="Keep labelled samples by which new versions are judged.")
app = typer.Typer()
app.add_typer(holdout, name="holdout", rich_help_panel="Control")
_MOST_WARNINGS = 10


@holdout.command()
@with_settings(*JOB)
@with_columns(readings=True)
def add(
    settings: Settings,
    columns: Columns,
    file: Annotated[Path, file_argument(help="Samples with their labels, as `publish --with-labels` takes them.")],
    stream: StreamOption = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Take only this split, such as test.")] = None,
    extractor: ExtractorOption = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="The file has readings or footage, or a folder of pictures for each class.")
    ] = False,
    periods: Annotated[
        Path | None,
        file_option(help="With --raw, a log of `start`, `end` and `label` (or --label-column) for the file."),
    ] = None,
) -> None:
    """Add samples that are never trained on or bought. A version that does worse on them is kept back."""
    check_raw_flags(columns, extractor, raw=raw)
    if periods and not raw:
        raise LabelsieveError("--periods labels raw readings or footage, so it needs --raw")
    with editing(settings, create=stream is not None and lacks_local_ledger(settings)) as editor, ExitStack() as stack:
        name = editor.ledger.choose_stream(None) if stream is None else stream
        samples = file
        if raw:
            samples, columns = stack.enter_context(_samples_of_raw(editor, name, file, periods, columns)), Columns()
        added, sent = _hold_out(editor, name, samples, columns, split, extractor)
        total = editor.ledger.stream(name).stats.review.holdout_samples
    faults = [fault for batch in sent for fault in batch.faults]
    for fault in faults[:_MOST_WARNINGS]:
        warn(f"{file}, {fault}")
    if len(faults) >= sum(batch.rows for batch in sent):
        raise LabelsieveError(f"{file}: none of its rows can be used")
    say(f"Added {counted(added, 'sample')} to the holdout set of {name}, which has {total:,}.")


@contextmanager
def _samples_of_raw(editor: "Editor", stream: str, file: Path, log: Path | None, columns: Columns) -> Iterator[Path]:
    """Yield a temporary file of the labelled samples that the stream's recipe makes."""
    from ...features.raw_samples import raw_samples
    from ...labeling.stats import StreamStats
    from ...schemas.raw_recipe import RawRecipe
    from ...vendors.holdout_files import labelled_samples, without_label

    settings, stats = editor.ledger.settings.for_stream(stream), StreamStats()
    if stream in editor.ledger.named_streams():
        row = editor.ledger.stream(stream)
        stats = row.stats
        # A command may be run without the job's settings file.
        if not (settings.sensor or settings.video):
            settings = row.settings
    recipe = RawRecipe.of(settings.sensor, settings.video, stats.sensor.recipe)
    takes_sets = settings.multi_label or any(classes.multi_label for classes in stats.classes.values())
    with ExitStack() as stack:
        with working() as show:
            by_folder, of_file = log is None and file.is_dir(), without_label(columns) if log else columns
            made = stack.enter_context(raw_samples([file], recipe, of_file, folder_labels=by_folder, show=show))
        warn_of_left_out(made.left_out)
        yield labelled_samples(file, made.folder, log, columns, takes_sets=takes_sets)


def _hold_out(
    editor: "Editor", stream: str, file: Path, columns: Columns, split: str | None, extractor: str | None
) -> tuple[int, list["Sent"]]:
    """Record a file's labels, and publish its samples without them. Return how many joined the set."""
    from ...datasets.samples.reader import PLACE
    from ...messaging.file_publisher import check_file_labels, known_tasks, publish_file
    from ...messaging.publisher import Publisher
    from ...schemas.sample_input import to_samples
    from ...stages.edits.holdout import add_features, propose
    from ...stages.edits.imports import GivenLabel

    settings, added = editor.ledger.settings, []
    stream_settings = settings.for_stream(stream)
    if not check_file_labels(file, columns, stream_settings):
        raise LabelsieveError(f"{file}: no row has a label; name their column with --label-column")

    def take_labels(table: Any) -> None:
        if len(table) > limits.HOLDOUT or table["label"].null_count:
            problem = "a row has no label" if table["label"].null_count else f"it has over {limits.HOLDOUT:,} samples"
            raise LabelsieveError(f"{file}: {problem}; give only the rows to hold out, or name them with --split")
        samples, _ = to_samples(table)
        rows = samples.select(["id", "label", "task", "unknown_classes"]).to_pydict().values()
        given = [
            GivenLabel(f"{file}, {place}", sample, label, task, None, tuple(unknown or ()))
            for place, sample, label, task, unknown in zip(table[PLACE].to_pylist(), *rows, strict=True)
        ]
        editor.ledger.register(stream, force=True)
        added.append(editor.edit(stream, partial(propose, given=given)))
        editor.streams.run(stream, partial(add_features, samples=samples))

    with Publisher(stream, settings) as publisher:
        options: dict[str, Any] = {"split": split, "extractor": extractor, "take_labels": take_labels}
        options |= {"with_labels": True, "tasks": known_tasks(settings, stream, publisher)}
        sent = list(publish_file(publisher, file, columns, limits.HOLDOUT + 1, stream_settings, **options))
    return sum(added), sent


@holdout.command("list")
@with_settings(*JOB)
def list_samples(settings: Settings, stream: StreamOption = None, as_json: JsonOption = False) -> None:
    """Count the held-out samples by class. --json lists each."""
    from collections import Counter

    from ...ledger.ledger import Ledger
    from ...ledger.stores.streams import SqlStreams
    from ...schemas.label_sets import label_value

    with Ledger(settings) as ledger:
        name = ledger.choose_stream(stream)
        rows = SqlStreams(ledger).read(name, _held_out)
    if as_json:
        print_json([{"id": sample, "task": task, "label": label_value(label)} for sample, task, label in rows])
    elif rows:
        counts = sorted(Counter(row[1:] for row in rows).items())
        print_table(("task", "label", ">samples"), ((*pair, f"{count:,}") for pair, count in counts))
    else:
        say(f"{name} has no holdout set. `labelsieve holdout add FILE` makes one.")


@holdout.command()
@with_settings(*JOB)
def remove(
    settings: Settings,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="A sample's id. May be repeated.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole set.")] = False,
    stream: StreamOption = None,
) -> None:
    """Take samples out of the holdout set. Its labels for them are not learnt, and they are still never bought."""
    from ...stages.edits.holdout import release

    if bool(ids) == everything:
        raise LabelsieveError("say what to remove with either --id ID or --all")
    with editing(settings) as editor:
        name = editor.ledger.choose_stream(stream)
        count = editor.edit(name, partial(release, ids=ids or None))
    say(f"Removed {counted(count, 'sample')} from the holdout set of {name}.")


def _held_out(work: "StreamWork") -> list[tuple[str, str, str]]:
    """Return the id, task and label of each held-out sample, in order."""
    from ...labeling.history import held_out_label

    samples = work.labels.find(work.labels.held_out()).values()
    rows = ((row.sample_id, row.task, work.kind(row.task).current_text(held_out_label(row.history))) for row in samples)
    return sorted((sample, task, label) for sample, task, label in rows if label is not None)
