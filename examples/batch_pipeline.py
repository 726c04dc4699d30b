"""The public transforms in a batch pipeline of your own, with no broker or ledger.

    python examples/batch_pipeline.py OUT_DIR [Beam flags]

It scores an archive with one model version, and writes predictions, samples worth a label, and pseudo-labels.
"""

import json
import sys

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions
from sklearn.datasets import load_digits

from labelsieve import Settings, Sieve
from labelsieve.transforms import PseudoLabel, ScoreSamples, SelectSamples, ToPieces, WindowByBatch


def footage() -> list[dict]:
    """Handwritten digits, arranged as a camera might see them: the same digit for about ten frames on end."""
    pixels, digits = load_digits(return_X_y=True)
    order = np.lexsort((digits, np.arange(len(digits)) // 100))
    return [
        {"id": f"digit-{row}", "features": pixels[row], "source": "camera", "time": time, "label": digits[row]}
        for time, row in enumerate(order)
    ]


def main(folder: str, *flags: str) -> None:
    frames = footage()
    # With a job or an export at hand, `load_model(...)` gives the model.
    sieve = Sieve()
    sieve.ask(frames[:297])
    archive = [frame | {"label": None} for frame in frames[297:]]
    archive.append({"id": "smudge", "features": [np.nan] * 64})

    with beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner", *flags])) as pipeline:
        pieces, refused = pipeline | beam.Create(archive) | ToPieces("digits")
        scored = pieces | WindowByBatch(Settings(batch_size=500)) | ScoreSamples(sieve.model)
        outputs = {
            "predictions": scored | beam.FlatMap(lambda each: each.predictions()),
            "to-label": scored | SelectSamples("auto", rate=0.05),
            "pseudo-labels": scored | PseudoLabel(),
            "refused": refused,
        }
        for name, rows in outputs.items():
            lines = rows | f"Encode {name}" >> beam.Map(json.dumps)
            _ = lines | f"Write {name}" >> beam.io.WriteToText(f"{folder}/{name}.jsonl", shard_name_template="")
    print(f"wrote {', '.join(outputs)} to {folder}")


if __name__ == "__main__":
    main(*sys.argv[1:] or ["picked"])
