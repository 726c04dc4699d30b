"""The record of the samples that a stream has taken in, which Decide's intake owns."""

from collections.abc import Collection, Iterable, Sequence
from typing import Self

from ...schemas.tasks import TaskKey
from .record import Histogram, Record

_BATCHES_KEPT = 100
"""Shards commit within seconds of each other."""
_RECENT_SAMPLES = 1_000


class Intake(Record):
    """Counts what Extract and Score have reported. `stages.decide.intake` owns it."""

    samples: int = 0
    labelled_samples: int = 0
    """Samples that earn no `rate` credit: they came with their label, or have come before."""
    reextracted_samples: int = 0
    """Those of `samples` that had come before, under another extractor."""
    unpredicted_samples: int = 0
    """Samples that met no model, and that their topic dropped before there was one."""
    frames: int = 0
    predicted_samples: int = 0
    unknown_samples: int = 0
    unknown_share: float = 0
    """Among the last thousand or so that were predicted."""
    offered_at_start: int = 0
    """The samples that the stream first came with, before any was counted."""
    repeated_samples: int = 0
    batches: int = 0
    split_batches: int = 0
    """How many of `batches` were a further shard's rows of one of the `latest_batches`."""
    latest_batches: list[int] = []
    last_batch_at: float | None = None
    intakes: int = 0
    """How often Decide has taken in the shards' shortlists."""
    widths: dict[TaskKey, dict[int, int]] = {}
    """How many samples came at each width."""
    step_seconds: Histogram = Histogram(bounds=[0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60])

    @property
    def whole_batches(self) -> int:
        return self.batches - self.split_batches

    @property
    def distinct_samples(self) -> int:
        return self.samples - self.reextracted_samples

    @property
    def tasks(self) -> set[str]:
        return {key.task for key in self.widths}

    def shortlists_taken(self) -> Self:
        return self._plus(intakes=1)

    def samples_arrived(self, new: int, *, labelled: int, reextracted: int, repeated: int) -> Self:
        """Count `new` samples, of which some are `labelled` or `reextracted`, and `repeated` ones beside them."""
        return self._plus(
            samples=new, labelled_samples=labelled, reextracted_samples=reextracted, repeated_samples=repeated
        )

    def batches_arrived(self, count: int, shared: Sequence[int], seconds: Iterable[float], now: float) -> Self:
        """Count a shard's batches, which took these `seconds`. Other shards may have had rows of the `shared` keys."""
        latest = dict.fromkeys([*self.latest_batches, *shared])
        met_before = len(self.latest_batches) + len(shared) - len(latest)
        return self._plus(batches=count, split_batches=met_before)._but(
            latest_batches=list(latest)[-max(_BATCHES_KEPT, len(shared)) :],
            last_batch_at=now if count else self.last_batch_at,
            step_seconds=self.step_seconds.observed(seconds),
        )

    def predictions_made(self, predicted: int, *, unknown: int, unpredicted: int) -> Self:
        """Count predictions, and move the `unknown_share` towards theirs."""
        intake = self._plus(predicted_samples=predicted, unknown_samples=unknown, unpredicted_samples=unpredicted)
        if not predicted:
            return intake
        weight = predicted / min(intake.predicted_samples, predicted + _RECENT_SAMPLES)
        return intake._plus(unknown_share=weight * (unknown / predicted - self.unknown_share))

    def unknown_share_measured(self, share: float) -> Self:
        return self._but(unknown_share=share)

    def labelled_for_free(self, samples: int) -> Self:
        """Take back the `rate` credit of samples that have got a label which was not bought."""
        return self._plus(labelled_samples=samples)

    def frames_read(self, count: int) -> Self:
        return self._plus(frames=count)

    def widths_counted(self, widths: dict[TaskKey, dict[int, int]]) -> Self:
        return self._but(widths=widths)

    def tasks_removed(self, removed: Collection[TaskKey]) -> Self:
        return self._but(widths={task: counts for task, counts in self.widths.items() if task not in removed})

    def stream_removed(self) -> Self:
        return self._but(offered_at_start=0)
