"""Strategies by name."""

from collections.abc import Callable

from ...schemas.errors import LabelsieveError
from ...schemas.learning_settings import LearningSettings
from .auto import Auto
from .baselines import Margin, Random
from .protocol import Strategy
from .sfm import Sfm
from .typicality import Typicality

STRATEGIES: dict[str, Callable[[LearningSettings], Strategy]] = {
    "auto": lambda _: Auto(),
    "sfm": lambda settings: Sfm(settings.sfm),
    "typicality": lambda settings: Typicality(settings.typicality),
    "random": lambda _: Random(),
    "margin": lambda _: Margin(),
}


def strategy_for(settings: LearningSettings) -> Strategy:
    if settings.strategy not in STRATEGIES:
        raise LabelsieveError(f"strategy: choose one of {', '.join(STRATEGIES)} (got {settings.strategy!r})")
    return STRATEGIES[settings.strategy](settings)
