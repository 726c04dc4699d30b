import apache_beam as beam
import numpy as np
from apache_beam.testing.util import assert_that, equal_to

from labelsieve import Predictor, Sieve
from labelsieve.schemas.elements import Batch, Piece
from labelsieve.schemas.sample_input import to_samples
from labelsieve.transforms import ScoreSamples, SelectSamples
from tests.learning.worlds import points
from tests.support.data import blobs


def test_a_row_of_the_wrong_width_harms_only_itself():
    sieve = Sieve(rate=0)
    features, labels = points(80, 0, spread=0.1)
    sieve.ask(features[:60], label=labels[:60], task="kind")
    rows = [{"id": "odd", "features": [1.0]}, *({"id": n, "features": features[n]} for n in range(60, 80))]
    batch = Batch("s", "b", (Piece("s", to_samples(rows)[0]),))
    with beam.Pipeline("FnApiRunner") as pipeline:
        scored = pipeline | beam.Create([("s", batch)]) | ScoreSamples(Predictor(sieve.model))
        found = scored | beam.FlatMap(lambda each: [(row["id"], row["label"]) for row in each.predictions()])
        assert_that(found, equal_to([("odd", None), *((str(n), str(labels[n])) for n in range(60, 80))]))
        assert_that(scored | SelectSamples(rate=0.25) | beam.combiners.Count.Globally(), equal_to([5]), label="picks")


def batch_of(features, name="b", first=0):
    return "s", Batch("s", name, (Piece("s", to_samples(features, first_id=first)[0]),))


def test_without_a_model_picks_are_a_cold_start_and_copies_are_picked_once():
    stuck = np.ones((30, 4))
    with beam.Pipeline("FnApiRunner") as pipeline:
        batches = pipeline | beam.Create([batch_of(stuck), batch_of(stuck, "later", 30)])
        reasons = batches | ScoreSamples() | SelectSamples() | beam.Map(lambda pick: pick["reason"])
        assert_that(reasons, equal_to(["cold_start"]))


def test_scoring_follows_the_jobs_versions(make_job):
    job = make_job(rate=0)
    following = ScoreSamples.following(job.settings.home, every=0)
    for version in (1, 2):
        samples, truth = blobs(60, first=60 * version)
        job.publish([each | {"label": truth[each["id"]]} for each in samples], str(version))
        job.run()
        with beam.Pipeline("FnApiRunner") as pipeline:
            scored = pipeline | beam.Create([batch_of([samples[0]["features"]])]) | following
            rows = scored | beam.FlatMap(lambda each: [(r["model_version"], r["label"]) for r in each.predictions()])
            assert_that(rows, equal_to([(version, truth[samples[0]["id"]])]))
