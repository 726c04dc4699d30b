"""`labelsieve models`."""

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

models = typer.Typer(no_args_is_help=True, help="List, export and roll back model versions.")
app = typer.Typer()
app.add_typer(models, name="models", rich_help_panel="Control")

_NEWEST_POSSIBLE = 2**31 - 1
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
        rows = ledger.streams()[1:] if stream is None else [ledger.stream(stream)]
        found = [_described(row, *each) for row in rows for each in ledger.versions(row.name, limit)]
    if as_json:
        print_json(found)
    elif not found:
        say("There are no versions yet. The first is fitted once a task has labels of two classes.")
    else:
        print_table(
            ("stream", ">version", "fitted (UTC)", ">labels", ">pseudo", ">audit", "state"),
            (
                (
                    each["stream"],
                    each["version"],
                    each["created_at"][:16].replace("T", " "),
                    f"{each['human_labels']:,}",
                    f"{each['pseudo_labels']:,}",
                    "" if each["audit_accuracy"] is None else f"{each['audit_accuracy']:.0%}",
                    each["state"],
                )
                for each in found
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
    for task, classes in note["classes"].items():
        say(f"  classes of the task {task}: {', '.join(classes)}")


@models.command()
@with_settings(*JOB)
def export(
    settings: Settings,
    version: _Version = None,
    out: Annotated[Path | None, file_option(metavar="DIR", help="The folder. Default: model-VERSION.")] = None,
    stream: StreamOption = None,
) -> None:
    """Write a version, and the labelled set behind it, to a folder."""
    from ...ledger.queries.model_export import export_version

    with _open(settings) as ledger:
        row = ledger.stream(stream)
        version = version or row.serving_version()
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


def _open(settings: Settings) -> "Ledger":
    from ...ledger.ledger import Ledger

    return Ledger(settings)


def _described(row: "StreamRow", note: VersionNote, kept: bool) -> dict[str, Any]:
    return {**note, "state": row.stats.controls.state_of(note["version"], kept=kept)}
