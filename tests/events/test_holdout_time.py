"""Time that is held out stays so under any recipe."""

from labelsieve import load_model
from tests.events.support import SENSOR, START, readings, send, write_log, write_readings
from tests.operators.support import command


def test_windows_that_overlap_a_held_out_recording_are_neither_bought_nor_learnt(make_job, tmp_path):
    job, rattles = make_job(sensor=SENSOR, rate=0, surroundings=0), [(40, 60), (140, 160)]
    send(job, readings(0, 10))
    job.run()
    file = write_readings(tmp_path / "test.csv", readings(100, 100, rattles), labels=True)
    command(job, "holdout", "add", file, "--raw")
    job.run()
    job.restart(sensor=SENSOR | {"window": 6, "hop": 1}, rate=1, max_open=1_000)
    send(job, readings(0, 200, rattles))
    job.run()
    assert max(each["time"] for each in job.requests) == START + 94
    log = write_log(tmp_path / "log.csv", [(0, 200, "run"), *((*each, "rattle") for each in rattles)])
    command(job, "labels", "import", log)
    job.run()
    *_, newest = load_model(job.settings.home).model.tasks.values()
    assert max(newest.trained_on.ids.to_pylist()).endswith(str(START + 94))
