"""`labelsieve features`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ...datasets.columns import Columns, listed
from ...schemas.extraction import FULL, HOLD_SECONDS, IMAGE_MODEL, PRECISIONS, PREVIEW_URL, STATISTICS
from ...schemas.wording import counted
from ..console import say, warn, warn_of_left_out
from ..options import file_argument, file_option, with_columns
from ..progress import working

app = typer.Typer()
features = typer.Typer(no_args_is_help=True, help="Turn raw readings or footage into a dataset folder.")
app.add_typer(features, name="features", rich_help_panel="Offline")

_MOST_CLASSES = 30
_Out = Annotated[Path, file_option("--out", metavar="DIR", help="The dataset folder to write.")]
_PreviewUrl = Annotated[str, typer.Option(metavar="URL", help="Where annotators reach `labelsieve preview`.")]
_Extractor = Annotated[
    str | None, typer.Option(metavar="NAME", help="The features' name, in place of one that follows them. '' is none.")
]


@features.command()
@with_columns("time", "source", "label", "split", numbers="channel")
def sensor(
    columns: Columns,
    files: Annotated[
        list[Path], file_argument(help="WAV, or CSV, .xlsx, Parquet, Avro or JSON Lines with a row per reading.")
    ],
    window: Annotated[float, typer.Option(metavar="SECONDS", help="The length of a window.")],
    folder: _Out,
    hop: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="From one window's start to the next. Default: its length.")
    ] = None,
    features: Annotated[
        str,
        typer.Option(metavar="SET", help=f"{FULL}, or the smaller {STATISTICS}, which lacks shapes and fine spectra."),
    ] = FULL,
    on_change: Annotated[
        bool, typer.Option("--on-change", help="A value is logged only when it changes, and holds until then.")
    ] = False,
    hold: Annotated[
        float, typer.Option(metavar="SECONDS", help="With --on-change, the longest that a value holds.")
    ] = HOLD_SECONDS,
    task: Annotated[str, typer.Option(metavar="NAME", help="The samples' task.")] = "default",
    extractor: _Extractor = None,
    preview_url: _PreviewUrl = PREVIEW_URL,
) -> None:
    """Cut readings into windows, and describe each by its statistics, spectra and shape."""
    from ...features.sensor.dataset import make_sensor_dataset

    with working() as show:
        made = make_sensor_dataset(
            files,
            folder,
            window,
            hop,
            columns=columns,
            features=features,
            on_change=on_change,
            hold=hold,
            task=task,
            name=extractor,
            preview_url=preview_url,
            show=show,
        )
    warn_of_left_out(made.left_out)
    if made.lone_step and not on_change:
        warn("if a value is logged only when it changes, give --on-change")
    say(f"Read {counted(made.readings, 'reading')} of the channels {listed(made.channels)}.")
    say(
        f"Wrote {counted(made.windows, 'window')} ({made.labelled:,} labelled) of {made.width:,} features "
        f"from {counted(len(made.sources), 'source')} to {folder}."
    )
    say("The Label Studio bridge draws their plots. Elsewhere they show while `labelsieve preview` runs.")


@features.command()
def video(
    files: Annotated[list[Path], file_argument(help="Videos, images, or folders of them.")],
    folder: _Out,
    every: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Between samples. Default: 1, or each frame that --detections lists."),
    ] = None,
    clip_frames: Annotated[
        int, typer.Option(min=1, max=64, metavar="N", help="Frames to average into each sample.")
    ] = 1,
    fps: Annotated[
        float | None, typer.Option(metavar="N", help="Take a folder's images as frames at this rate.")
    ] = None,
    detections: Annotated[
        Path | None, file_option(help="Boxes in COCO's format. Each becomes an object sample.")
    ] = None,
    min_score: Annotated[float, typer.Option(metavar="X", help="Leave out boxes that score less.")] = 0.5,
    folder_labels: Annotated[
        bool, typer.Option("--folder-labels", help="Label each scene by its folder, as in good/a.jpg.")
    ] = False,
    model: Annotated[str, typer.Option(metavar="NAME", help="A model on Hugging Face, or its folder.")] = IMAGE_MODEL,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as cpu or mps. Default: cuda if present.")
    ] = None,
    precision: Annotated[
        str | None, typer.Option(metavar="TYPE", help=f"{', '.join(PRECISIONS)}. Default: the device's quickest.")
    ] = None,
    extractor: _Extractor = None,
    preview_url: _PreviewUrl = PREVIEW_URL,
    inline: Annotated[
        bool, typer.Option("--inline", help="Put a small picture in each uri, so that no server is needed.")
    ] = False,
) -> None:
    """Sample frames or clips, and embed them with a pretrained model. Needs the `video` extra."""
    from ...features.video.dataset import VideoPlan, make_video_dataset

    plan = VideoPlan(
        every,
        clip_frames,
        fps,
        detections,
        min_score,
        folder_labels,
        model,
        device,
        preview_url,
        inline,
        extractor,
        precision,
    )
    with working() as show:
        made = make_video_dataset(files, folder, plan, show)
    warn_of_left_out(made.left_out)
    if made.bad_files:
        warn(f"{made.bad_files:,} of {counted(made.files, 'file')} could not be read, or not to the end")
    samples = " and ".join(counted(count, task) for task, count in made.tasks.items())
    say(f"Wrote {samples} of {made.width:,} features to {folder}.")
    if made.classes:
        classes = ", ".join(f"{name!r} ({count:,})" for name, count in made.classes.most_common(_MOST_CLASSES))
        more = len(made.classes) - _MOST_CLASSES
        say(f"The folders give the classes {classes}{f' and {more:,} more' if more > 0 else ''}.")
    if not inline:
        say(f"Their pictures show while `labelsieve preview {shlex.quote(str(folder))}` runs.")
