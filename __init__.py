"""Streaming active learning: buy labels only for the samples that teach the most.

Each name is imported on first use, and none needs Beam. The Beam transforms are in `labelsieve.transforms`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .connectors.footage.detections import Box as Box
    from .connectors.footage.features import VideoFeatures as VideoFeatures
    from .connectors.models import load_model as load_model
    from .connectors.publisher import Publisher as Publisher
    from .connectors.publisher import Receipt as Receipt
    from .learning.features.sensor import SensorFeatures as SensorFeatures
    from .learning.predictor import Predictor as Predictor
    from .learning.sieve import Sieve as Sieve
    from .learning.strategies.protocol import Pool as Pool
    from .learning.strategies.protocol import Quota as Quota
    from .learning.strategies.protocol import Strategy as Strategy
    from .schemas.errors import LabelsieveError as LabelsieveError
    from .schemas.settings import Settings as Settings
    from .schemas.settings import load_settings as load_settings
else:
    _HOMES = {
        "Box": "connectors.footage.detections",
        "LabelsieveError": "schemas.errors",
        "Pool": "learning.strategies.protocol",
        "Predictor": "learning.predictor",
        "Publisher": "connectors.publisher",
        "Quota": "learning.strategies.protocol",
        "Receipt": "connectors.publisher",
        "SensorFeatures": "learning.features.sensor",
        "Settings": "schemas.settings",
        "Sieve": "learning.sieve",
        "Strategy": "learning.strategies.protocol",
        "VideoFeatures": "connectors.footage.features",
        "load_model": "connectors.models",
        "load_settings": "schemas.settings",
    }
    __all__ = list(_HOMES)

    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__():
        return __all__
