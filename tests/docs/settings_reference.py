"""Rewrites the tables of docs/settings.md from the code: `python -m tests.docs.settings_reference`."""

import json
from pathlib import Path

from pydantic import BaseModel

from labelsieve import Settings
from labelsieve.schemas.extract_settings import SensorSettings, VideoSettings
from labelsieve.schemas.learning_settings import LearningSettings
from labelsieve.schemas.settings import StreamSettings, TaskSettings

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
FIRST_HEADING = "## The job"
TABLES = {"streams", "tasks", "sensor", "video"}
"""These get no row, as their own settings have one each."""


def rows(model, names, prefix=""):
    for name in names:
        field = model.model_fields[name]
        if isinstance(field.default, BaseModel):
            yield from rows(type(field.default), type(field.default).model_fields, f"{name}.")
        elif name not in TABLES:
            default = (
                ""
                if field.is_required() or field.default in (None, {})
                else f"`{json.dumps(field.default, default=str)}`"
            )
            yield f"| `{prefix}{name}` | {default} | {field.description} |"


def own(model, base):
    """With those that it redefines, as the job does its caps."""
    inherited = {name: field.description for name, field in base.model_fields.items()}
    return [name for name, field in model.model_fields.items() if inherited.get(name, "") != field.description]


def page():
    sections = {
        FIRST_HEADING: rows(Settings, own(Settings, StreamSettings)),
        "## Each stream": [
            *rows(StreamSettings, own(StreamSettings, LearningSettings)),
            *rows(TaskSettings, TaskSettings.model_fields, "tasks.NAME."),
            *rows(SensorSettings, SensorSettings.model_fields, "sensor."),
            *rows(VideoSettings, VideoSettings.model_fields, "video."),
        ],
        "## Each stream's learning": rows(LearningSettings, LearningSettings.model_fields),
    }
    head = "| Setting | Default | Meaning |\n| --- | --- | --- |"
    tables = ["\n".join([f"{title}\n", head, *lines]) for title, lines in sections.items()]
    return PAGE.read_text().split(FIRST_HEADING)[0] + "\n\n".join(tables) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
