"""The Beam transforms.

The job is `Read | Decode | WindowByBatch | Extract | Score | Decide | Train | Write`, each given one `WorkerHandle`.
The others run the same maths with no broker or ledger.
"""

from .pieces import ToPieces
from .read import Read, Reading
from .score_samples import PseudoLabel, ScoreSamples
from .select_samples import SelectSamples
from .stages import Decide, Decode, Extract, Score, Train, Write
from .window import WindowByBatch
from .worker import WorkerHandle

__all__ = [
    "Decide",
    "Decode",
    "Extract",
    "PseudoLabel",
    "Read",
    "Reading",
    "Score",
    "ScoreSamples",
    "SelectSamples",
    "ToPieces",
    "Train",
    "WindowByBatch",
    "WorkerHandle",
    "Write",
]
