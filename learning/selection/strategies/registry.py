"""Strategies by name: the built-in ones, and a user's own as `module:name`."""

from collections.abc import Callable

from ....schemas.errors import LabelsieveError
from ....schemas.extras import users_own
from ....schemas.learning_settings import LearningSettings
from .auto import Auto
from .baselines import Random, Ranked, by_density, by_entropy, by_gradient_length, by_margin
from .protocol import Strategy
from .sfm import Sfm
from .typicality import Typicality

STRATEGIES: dict[str, Callable[[LearningSettings], Strategy]] = {
    "auto": Auto,
    "sfm": lambda settings: Sfm(settings.sfm),
    "typicality": lambda settings: Typicality(settings.typicality),
    "random": lambda _: Random(),
    "margin": lambda _: Ranked(by_margin),
    "entropy": lambda _: Ranked(by_entropy),
    "density": lambda _: Ranked(by_density),
    "egl": lambda _: Ranked(by_gradient_length),
}


def strategy_for(settings: LearningSettings) -> Strategy:
    """Return the strategy that the settings name, or raise an error that lists the choices."""
    if ":" in settings.strategy:
        return _plug_in(settings.strategy)
    if settings.strategy not in STRATEGIES:
        choices = ", ".join(STRATEGIES)
        raise LabelsieveError(f"strategy: choose one of {choices}, or module:name (got {settings.strategy!r})")
    return STRATEGIES[settings.strategy](settings)


def _plug_in(name: str) -> Strategy:
    """Return a user's strategy. `module:name` may name one, or a class or function that makes one."""
    try:
        named = users_own(name)
        strategy = named() if isinstance(named, type) or (callable(named) and not hasattr(named, "select")) else named
    except Exception as error:
        raise LabelsieveError(f"strategy: cannot load {name!r}: {type(error).__name__}: {error}") from None
    if not isinstance(strategy, Strategy):
        raise LabelsieveError(f"strategy: {name!r} has no method select(pool, quota, rng)")
    return strategy
