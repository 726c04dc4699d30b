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
_CLIP = re.compile(r"-clip(\d+)$")


@dataclass(frozen=True)
class RawSamples:
    """A dataset `folder`, and what was `left_out` of it, by reason."""

    folder: Path
    left_out: Counter[str] = field(default_factory=Counter)


def recipe_of(model: Model) -> RawRecipe:
    """Return the recipe of a model's newest task of windows, and of pictures.

    A model that was fitted on samples from `labelsieve features` has only its extractors' names to go by.
    """
    stored, tasks = RawRecipe.model_validate_json(model.recipe or "{}"), list(model.tasks)
    sensor, extractors = stored.sensor, [task.extractor for task in tasks if window_seconds(task.extractor)]
    if not (sensor and sensor.channels and extractor_name(sensor.recipe(sensor.channels)) in extractors):
        sensor = None
        if extractors:
            features = FULL if extractors[-1].endswith(FULL) else STATISTICS
            sensor = SensorSettings.model_validate({"window": window_seconds(extractors[-1]), "features": features})
    video = (stored.video or VideoSettings()) if any(map(embeds_pictures, tasks)) else None
    return RawRecipe(sensor=sensor, video=video)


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
        path.stat()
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
    of_windows = [task for task in tasks if window_seconds(task.extractor)]
    made = make_sensor_dataset(
        files,
        folder,
        sensor.window,
        sensor.hop,
        columns=columns,
        channels=sensor.channels or (),
        features=sensor.features,
        on_change=sensor.on_change,
        hold=sensor.hold,
        task=of_windows[-1].task if of_windows else DEFAULT_TASK,
        preview_url=PREVIEW_URL if plots else None,
        show=show,
    )
    if tasks and made.extractor not in {task.extractor for task in tasks}:
        raise LabelsieveError(
            f"{files[0]}: the model was not fitted on the channels {listed(made.channels)};"
            " name those that it was with --channel-columns"
        )
    return made.left_out


def _embed(
    files: Sequence[Path],
    folder: Path,
    video: VideoSettings,
    tasks: Collection[TaskKey],
    show: Callable[[str], None],
    *,
    folder_labels: bool,
) -> Counter[str]:
    from .video.dataset import VideoPlan, make_video_dataset

    clips = [int(found[1]) for task in tasks if (found := _CLIP.search(task.extractor))]
    plan = VideoPlan(
        every=video.every or _EVERY_FRAME,
        clip_frames=clips[-1] if clips else 1,
        folder_labels=folder_labels,
        model=video.model,
        device=video.device,
        precision=video.precision,
    )
    made = make_video_dataset(files, folder, plan, show)
    return made.left_out + Counter({"files that could not be read, or not to the end": made.bad_files})
