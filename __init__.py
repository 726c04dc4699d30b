"""Streaming active learning: buy labels only for the samples that teach the most.

Each name is imported on first use, and none needs Beam. The Beam transforms are in `labelsieve.transforms`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .features.predictor import Predictor as Predictor
    from .features.sensor.features import SensorFeatures as SensorFeatures
    from .features.video.detections import Box as Box
    from .features.video.features import VideoFeatures as VideoFeatures
    from .learning.data.storage import stored as stored
    from .learning.models.examples import Examples as Examples
    from .learning.models.members import MEMBERS as MEMBERS
    from .learning.models.members import Member as Member
    from .learning.selection.strategies.protocol import Pool as Pool
    from .learning.selection.strategies.protocol import Quota as Quota
    from .learning.selection.strategies.protocol import Strategy as Strategy
    from .ledger.models import load_model as load_model
    from .messaging.publisher import Publisher as Publisher
    from .messaging.publisher import Receipt as Receipt
    from .pipelines.sieve import Sieve as Sieve
    from .schemas.errors import LabelsieveError as LabelsieveError
    from .schemas.settings import Settings as Settings
    from .schemas.settings import load_settings as load_settings
else:
    _HOMES = {
        "Box": "features.video.detections",
        "Examples": "learning.models.examples",
        "LabelsieveError": "schemas.errors",
        "MEMBERS": "learning.models.members",
        "Member": "learning.models.members",
        "Pool": "learning.selection.strategies.protocol",
        "Predictor": "features.predictor",
        "Publisher": "messaging.publisher",
        "Quota": "learning.selection.strategies.protocol",
        "Receipt": "messaging.publisher",
        "SensorFeatures": "features.sensor.features",
        "Settings": "schemas.settings",
        "Sieve": "pipelines.sieve",
        "Strategy": "learning.selection.strategies.protocol",
        "VideoFeatures": "features.video.features",
        "load_model": "ledger.models",
        "load_settings": "schemas.settings",
        "stored": "learning.data.storage",
    }
    __all__ = list(_HOMES)

    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__():
        return __all__
