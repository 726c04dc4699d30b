"""`labelsieve models`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...schemas.records import VersionNote
from ...schemas.settings import Settings
from ..console import say
from ..editing import editing
from ..listing import JsonOption, print_json, print_table
from ..options import JOB, StreamOption, file_option, with_settings

if TYPE_CHECKING:
    from ...ledger.ledger import Ledger, StreamRow

models = typer.Typer(no_args_is_help=True, help="List, compare, export, promote and roll back model versions.")
app = typer.Typer()
app.add_typer(models, name="models", rich_help_panel="Control")


class Format(StrEnum):
    FOLDER = "folder"
    ONNX = "onnx"


_NEWEST_POSSIBLE = 2**31 - 1
_Number = Annotated[int, typer.Argument(min=1, max=_NEWEST_POSSIBLE)]
_Version = Annotated[
    int | None, typer.Argument(min=1, max=_NEWEST_POSSIBLE, help="By default, the version that serves.")
]


@models.command("list")
@with_settings(*JOB)
def list_versions(
    settings: Settings,
    stream: Annotated[str | None, typer.Option(help="Only this stream.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=_NEWEST_POSSIBLE, help="How many of each stream's newest.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """List the newest versions, oldest first."""
    with _open(settings) as ledger:
        rows = ledger.user_streams(stream)
        versions = [_described(row, *version) for row in rows for version in ledger.versions(row.name, limit)]
    if as_json:
        print_json(versions)
    elif not versions:
        say("There are no versions yet. The first is fitted once a task has labels of two classes.")
    else:
        from ...monitoring.status_text import FEWEST_AUDITS

        print_table(
            ("stream", ">version", "fitted (UTC)", ">labels", ">pseudo", ">audit", ">holdout", "state"),
            (
                (
                    version["stream"],
                    version["version"],
                    version["created_at"][:16].replace("T", " "),
                    f"{version['human_labels']:,}",
                    f"{version['pseudo_labels']:,}",
                    f"{version['audit_accuracy']:.0%}" if version["audit_answers"] >= FEWEST_AUDITS else "",
                    f"{version['holdout_accuracy']:.1%}" if "holdout_accuracy" in version else "",
                    version["state"],
                )
                for version in versions
            ),
        )


@models.command()
@with_settings(*JOB)
def show(
    settings: Settings, version: _Version = None, stream: StreamOption = None, as_json: JsonOption = False
) -> None:
    """Describe one version."""
    with _open(settings) as ledger:
        row = ledger.stream(stream)
        note = _described(row, *ledger.version(row.name, version or row.serving_version()))
    if as_json:
        print_json(note)
        return
    say(f"Version {note['version']} of {row.name} ({note['state']}), fitted at {note['created_at']}")
    if "weights_of" in note:
        say(f"  it has the weights of version {note['weights_of']}")
    say(f"  trained on: {note['human_labels']:,} human labels and {note['pseudo_labels']:,} pseudo-labels")
    say(f"  the stream by then: {note['samples_seen']:,} samples seen, {note['labels_bought']:,} labels bought")
    if note["audit_answers"]:
        say(f"  its accuracy: about {note['audit_accuracy']:.0%}, from {note['audit_answers']:,} audit answers")
    if "holdout_accuracy" in note:
        say(f"  on the holdout set: {note['holdout_accuracy']:.1%}")
    if "kept_back" in note:
        say(f"  it was kept back, since {note['kept_back']}")
    for task, classes in note["classes"].items():
        say(f"  classes of the task {task}: {', '.join(classes)}")


@models.command()
@with_settings(*JOB)
def compare(
    settings: Settings, first: _Number, second: _Number, stream: StreamOption = None, as_json: JsonOption = False
) -> None:
    """Show where two versions differ on recent samples, and which is right more often."""
    from ...ledger.stores.streams import SqlStreams
    from ...stages.train import differences
    from .. import comparison_view

    with _open(settings) as ledger:
        name = ledger.choose_stream(stream)
        comparison = SqlStreams(ledger).read(name, lambda work: differences.compare(work, first, second))
    if as_json:
        print_json(comparison_view.as_json(comparison))
    else:
        comparison_view.show(comparison, first, second)


@models.command()
@with_settings(*JOB)
def promote(settings: Settings, version: _Number, stream: StreamOption = None) -> None:
    """Serve a version whatever the holdout set says. Fitting goes on."""
    from ...stages.edits import controls

    with editing(settings) as editor:
        name = editor.ledger.choose_stream(stream)
        changed = editor.edit(name, lambda work: controls.promote(work, version))
        serving = editor.ledger.stream(name).serving_version()
    state = f"serves from the next batch on, as version {serving}" if changed else "already serves"
    say(f"Version {version} of {name} {state}.")


@models.command()
@with_settings(*JOB)
def export(
    settings: Settings,
    version: _Version = None,
    out: Annotated[
        Path | None, file_option(metavar="PATH", help="The folder, or for ONNX the file. Default: model-VERSION.")
    ] = None,
    stream: StreamOption = None,
    kind: Annotated[Format, typer.Option("--format", help="ONNX runs without labelsieve.")] = Format.FOLDER,
    task: Annotated[str | None, typer.Option(help="For ONNX, if the version has several.")] = None,
) -> None:
    """Write a version to a folder, with the labelled set behind it, or as one ONNX file."""
    from ...ledger.queries.model_export import export_version

    with _open(settings) as ledger:
        row = ledger.stream(stream)
        version = version or row.serving_version()
        if kind == Format.ONNX:
            _export_onnx(ledger, row, version, task, out or Path(f"model-{version}.onnx"))
            return
        folder = out or Path(f"model-{version}")
        labels = export_version(ledger, row.name, version, folder)
    human = sum(labels["human"].to_pylist())
    say(
        f"Wrote version {version} of {row.name} to {folder}, with its {human:,} human labels"
        f" and {len(labels) - human:,} pseudo-labels."
    )


@models.command()
@with_settings(*JOB)
def rollback(
    settings: Settings,
    version: Annotated[
        int | None, typer.Argument(min=1, max=_NEWEST_POSSIBLE, help="By default, the one before that which serves.")
    ] = None,
    stream: StreamOption = None,
) -> None:
    """Serve an earlier version, and fit nothing until `models resume`."""
    from ...stages.edits.controls import roll_back

    with editing(settings) as editor:
        name = editor.ledger.choose_stream(stream)
        version = editor.edit(name, lambda work: roll_back(work, version))
        serving = editor.ledger.stream(name).serving_version()
    say(f"Version {version} of {name} serves from the next batch on, as version {serving}, and nothing is fitted.")
    say("`labelsieve backfill` replaces the predictions that were made since.")
    say("Take any bad labels out with `labelsieve answers retract`, then run `labelsieve models resume`.")


@models.command()
@with_settings(*JOB)
def resume(settings: Settings, stream: StreamOption = None) -> None:
    """End a rollback: serve the newest version, and fit again."""
    from ...stages.edits import controls

    with editing(settings) as editor:
        name = editor.ledger.choose_stream(stream)
        was_pinned = editor.edit(name, controls.resume)
    say(f"Fitting goes on in {name}, and its newest fit serves." if was_pinned else f"{name} has no pinned version.")


def _export_onnx(ledger: "Ledger", row: "StreamRow", version: int, task: str | None, path: Path) -> None:
    from ...ledger.queries.onnx_export import export_onnx

    path = path / f"model-{version}.onnx" if path.is_dir() else path
    alone = export_onnx(ledger, row, version, task, path)
    say(f"Wrote version {version} of {row.name} to {path}.")
    if not alone:
        return
    say("The job also reads each sample's neighbours, and this file reads only the sample.")
    if alone.agreement is not None:
        say(f"  It agrees with the job on {alone.agreement:.1%} of recent samples.")
    if alone.holdout_accuracy is not None:
        say(f"  Its accuracy on the holdout set is {alone.holdout_accuracy:.1%}.")
    elif alone.estimate is not None:
        say(f"  Its accuracy on them is about {alone.estimate:.0%}, by its confidence. A holdout set would measure it.")


def _open(settings: Settings) -> "Ledger":
    from ...ledger.ledger import Ledger

    return Ledger(settings)


def _described(row: "StreamRow", note: VersionNote, kept: bool) -> dict[str, Any]:
    return {**note, "state": row.stats.controls.state_of(note, kept=kept)}
