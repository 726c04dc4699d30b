"""A vendor on Kafka: `python examples/vendor.py HOST:PORT`. Replace `ask_a_person` with your own tool."""

import json
import sqlite3
import sys
from datetime import UTC, datetime

from kafka import KafkaConsumer, KafkaProducer


def ask_a_person(request):
    return input(f"{request['text'] or request['uri']} {request['classes']}? ").strip()


servers = sys.argv[1]
requests = KafkaConsumer(
    "labelsieve.label-requests",
    bootstrap_servers=servers,
    group_id="vendor",
    auto_offset_reset="earliest",
    enable_auto_commit=False,
    max_poll_records=1,
    max_poll_interval_ms=3_600_000,
)
answers = KafkaProducer(bootstrap_servers=servers)
done = sqlite3.connect("vendor.db", isolation_level=None)
done.execute("CREATE TABLE IF NOT EXISTS done (request_id TEXT PRIMARY KEY, answer TEXT)")

for record in requests:
    request = json.loads(record.value)
    request_id = request["request_id"]
    if row := done.execute("SELECT answer FROM done WHERE request_id = ?", [request_id]).fetchone():
        answer = row[0]  # A repeat: nobody is asked, and the same answer goes out again.
    else:
        label = ask_a_person(request)
        fields = {"label": label} if label else {"status": "skipped"}
        answered_at = datetime.now(UTC).isoformat()
        answer = json.dumps({"request_id": request_id, "annotator": "ann", "answered_at": answered_at, **fields})
        done.execute("INSERT INTO done VALUES (?, ?)", [request_id, answer])
    answers.send("labelsieve.labels", answer.encode()).get()
    requests.commit()  # Last, so that a crash loses no answer.
