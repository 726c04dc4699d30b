"""The Beam transforms. The five named here need no ledger and fit into any pipeline."""

from .pieces import ToPieces
from .scoring import PseudoLabel, ScoreSamples, SelectSamples
from .window import WindowByBatch

__all__ = ["PseudoLabel", "ScoreSamples", "SelectSamples", "ToPieces", "WindowByBatch"]
