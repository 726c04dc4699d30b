"""How the source shares its time between records and heartbeats."""

from labelsieve.schemas.records import Topic


def test_records_are_read_however_long_a_heartbeat_takes_to_handle(make_job):
    job = make_job()
    job.send(Topic.SAMPLES, b"sample")
    records = []
    for _ in range(4):
        poll = job.source.poll(0.01)
        records += poll.records
        job.skipped_seconds += 10 if poll.tick else 0
    assert [record.value for record in records] == [b"sample"]


def test_answers_that_waited_are_read_before_any_sample(make_job):
    job = make_job()
    job.send(Topic.SAMPLES, b"sample")
    job.send(Topic.LABELS, *[b"answer"] * 6_000)
    values = [record.value for _ in range(10) for record in job.source.poll(0.01).records]
    assert values == [b"answer"] * 6_000 + [b"sample"]
