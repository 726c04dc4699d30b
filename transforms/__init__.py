"""The Beam transforms. The four named here need no ledger and fit into any pipeline."""

from .scoring import PseudoLabel, ScoreSamples, SelectSamples
from .window import WindowByBatch

__all__ = ["PseudoLabel", "ScoreSamples", "SelectSamples", "WindowByBatch"]
