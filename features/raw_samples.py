"""Makes samples of raw files by the recipe of a stream or a model, as the job would of the same data."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from ..datasets.columns import Columns, listed
from ..learning.models.model import Model
from ..schemas.errors import LabelsieveError
from ..schemas.extract_settings import SensorSettings, VideoSettings
from ..schemas.extraction import FULL, PREVIEW_URL, STATISTICS, embeds_pictures, window_seconds
from ..schemas.raw_recipe import RawRecipe
from ..schemas.samples import DEFAULT_TASK
from ..schemas.tasks import TaskKey
from .sensor.dataset import make_sensor_dataset
from .sensor.samples import extractor_name
from .video.media import is_footage

_EVERY_FRAME = 1e-6
"""Seconds between samples, so few that each frame becomes one."""
_CLIP = re.compile(r"-clip(\d+)$")


@dataclass(frozen=True)
class RawSamples:
    """A dataset `folder`, and what was `left_out` of it, by reason."""

    folder: Path
    left_out: Counter[str] = field(default_factory=Counter)


def recipe_of(model: Model) -> RawRecipe:
    """Return the recipe of a model's newest task of windows, and of pictures."""
    stored = RawRecipe.model_validate_json(model.recipe or "{}")
    video = None
    if any(map(embeds_pictures, model.tasks)):
        video = stored.video or VideoSettings()
    return RawRecipe(sensor=_sensor_settings(stored.sensor, model.tasks), video=video)


def _sensor_settings(stored: SensorSettings | None, tasks: Collection[TaskKey]) -> SensorSettings | None:
    """Return the settings that give the windows of one of the tasks, or None if no task is of windows.

    A model that was fitted on samples from `labelsieve features` has only its extractors' names to go by.
    """
    extractors = [task.extractor for task in tasks if window_seconds(task.extractor)]
    if stored and stored.channels and extractor_name(stored.recipe(stored.channels)) in extractors:
        return stored
    if not extractors:
        return None
    newest = extractors[-1]
    features = FULL if newest.endswith(FULL) else STATISTICS
    return SensorSettings.model_validate({"window": window_seconds(newest), "features": features})


@contextmanager
def raw_samples(
    files: Sequence[Path],
    recipe: RawRecipe,
    columns: Columns,
    *,
    tasks: Collection[TaskKey] = (),
    folder_labels: bool = False,
    plots: bool = True,
    show: Callable[[str], None] = lambda _: None,
) -> Iterator[RawSamples]:
    """Yield the files' samples in a temporary folder. With `tasks`, they must suit one of those.

    Without `plots`, windows get no `uri`, which is costly to make.
    """
    for path in files:
        path.stat()  # Fails early if the file is missing.
    with scratch_folder(str(files[0])) as scratch:
        folder = scratch / "samples"
        if recipe.video and (not recipe.sensor or is_footage(files)):
            left_out = _embed(files, folder, recipe.video, tasks, show, folder_labels=folder_labels)
        elif recipe.sensor:
            left_out = _cut(files, folder, recipe.sensor, columns, tasks, show, plots=plots)
        else:
            raise LabelsieveError(f"{files[0]}: raw data needs a model or a stream of sensor windows or video frames")
        yield RawSamples(folder, +left_out)


@contextmanager
def scratch_folder(origin: str) -> Iterator[Path]:
    """Yield a temporary folder. An error about a file in it names the `origin` instead, which the user knows."""
    with TemporaryDirectory(prefix="labelsieve-") as scratch:
        try:
            yield Path(scratch)
        except LabelsieveError as error:
            error.args = (re.sub(rf"{re.escape(scratch)}[\w./\\]*\w", lambda _: origin, str(error)),)
            raise


def _cut(
    files: Sequence[Path],
    folder: Path,
    sensor: SensorSettings,
    columns: Columns,
    tasks: Collection[TaskKey],
    show: Callable[[str], None],
    *,
    plots: bool,
) -> Counter[str]:
    """Write the windows of files of readings to the folder, and return what was left out."""
    window_tasks = [task for task in tasks if window_seconds(task.extractor)]
    summary = make_sensor_dataset(
        files,
        folder,
        sensor.window,
        sensor.hop,
        columns=columns,
        channels=sensor.channels or (),
        features=sensor.features,
        on_change=sensor.on_change,
        hold=sensor.hold,
        task=window_tasks[-1].task if window_tasks else DEFAULT_TASK,
        preview_url=PREVIEW_URL if plots else None,
        show=show,
    )
    if tasks and summary.extractor not in {task.extractor for task in tasks}:
        raise LabelsieveError(
            f"{files[0]}: the model was not fitted on the channels {listed(summary.channels)};"
            " name those that it was with --channel-columns"
        )
    return summary.left_out


def _embed(
    files: Sequence[Path],
    folder: Path,
    video: VideoSettings,
    tasks: Collection[TaskKey],
    show: Callable[[str], None],
    *,
    folder_labels: bool,
) -> Counter[str]:
    """Write the samples of videos and pictures to the folder, and return what was left out."""
    from .video.dataset import VideoPlan, make_video_dataset

    clip_lengths = [int(match[1]) for task in tasks if (match := _CLIP.search(task.extractor))]
    plan = VideoPlan(
        every=video.every or _EVERY_FRAME,
        clip_frames=clip_lengths[-1] if clip_lengths else 1,
        folder_labels=folder_labels,
        model=video.model,
        device=video.device,
        precision=video.precision,
    )
    summary = make_video_dataset(files, folder, plan, show)
    return summary.left_out + Counter({"files that could not be read, or not to the end": summary.bad_files})
