"""The ledger's tables as they are today. Every change needs a migration. Times are seconds since 1970."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    literal_column,
    text,
)

REVISION = "0004"
"""The newest migration."""

metadata = MetaData()
IS_HELD_OUT = text("origin = 'holdout'")
_Serial = BigInteger().with_variant(Integer, "sqlite")
_PENDING = text("status = 'pending'")
_TIED = text("tie_break = 1")
_HAS_PLACE = text("source IS NOT NULL")
_COVERS = text("covers_to IS NOT NULL")

# Decide's and Train's state.
streams = Table(
    "streams",
    metadata,
    Column("name", Text, primary_key=True),
    # Rises with every change, so a worker can tell whether its cached state is current.
    Column("sequence", BigInteger, nullable=False),
    Column("updated_at", Double, nullable=False),
    # JSON: the Progress on the labels topic, the settings last run with, a StreamStats, and the pool's parts.
    Column("committed", Text, nullable=False),
    Column("done", Text, nullable=False),
    Column("settings", Text, nullable=False),
    Column("stats", Text, nullable=False),
    Column("layout", Text, nullable=False),
    # The part that holds the TrainState.
    Column("training", Text),
    # Copies of what the stats say, for queries over all streams.
    Column("version", Integer, nullable=False, server_default="0"),
    Column("paused", Boolean, nullable=False),
    Column("removed", Boolean, nullable=False, server_default=false()),
    # The labels that it would buy now but for the job's caps, and when it may come back for more.
    Column("demand", BigInteger, nullable=False, server_default="0"),
    Column("wants_until", Double, nullable=False, server_default="0"),
    Column("wants_from", Double, nullable=False, server_default="0"),
)

# Score's state.
shards = Table(
    "shards",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("generation", BigInteger, nullable=False),
    # Modulo the job's parallelism, the worker that runs it.
    Column("slot", Integer, nullable=False),
    Column("sequence", BigInteger, nullable=False),
    # JSON: the Progress on the samples topic, the ShardState with its parts by name, and the OffsetRanges it owes.
    Column("committed", Text, nullable=False),
    Column("done", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("spans", Text, nullable=False),
)

# A StreamColumns, for each stream that has had named features. Score changes it, also without the stream's lock.
stream_columns = Table(
    "stream_columns",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# From Score to Decide.
shortlists = Table(
    "shortlists",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("samples", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("shortlists_by_stream", "stream"),
)

# Immutable parts of the stages' states.
parts = Table(
    "parts",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

partitions = Table(
    "partitions",
    metadata,
    Column("name", Text, primary_key=True),
    # Nothing below this is read: it is where the job first met the partition, or the end of an accepted gap.
    Column("start", BigInteger, nullable=False),
    Column("lag", BigInteger, nullable=False),
    Column("read_at", Double, nullable=False),
    # False after a clean stop. After a crash, only the age of `read_at` tells.
    Column("reading", Boolean, nullable=False),
    # No record that the job has read was written in a later epoch of Kafka's.
    Column("leader_epoch", Integer),
)

# The output topics that tell what was done. The ledger knows all below `known`; retention took `lost` records unseen.
outputs = Table(
    "outputs",
    metadata,
    Column("name", Text, primary_key=True),
    Column("known", BigInteger, nullable=False),
    Column("lost", BigInteger, nullable=False),
)

# For each of a run's workers: how far it has `read` and counted readings and frames, and below where it needs none
# again. Only format 3, which read open windows again, left `done` any lower.
extracted = Table(
    "extracted",
    metadata,
    Column("partition", Text, primary_key=True),
    Column("slots", Integer, primary_key=True),
    Column("slot", Integer, primary_key=True),
    Column("done", BigInteger, nullable=False),
    Column("read", BigInteger, nullable=False),
)

# Extract's state, for each source of readings. The key is that of its name.
sources = Table(
    "sources",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("key", BigInteger, primary_key=True),
    Column("name", Text, nullable=False),
    # JSON: the offsets below which it has taken in its records, its ReadingCounts, and its latest problems.
    Column("read", Text, nullable=False),
    Column("counts", Text, nullable=False),
    Column("problems", Text, nullable=False),
    # Copies of what those say, for queries.
    Column("step", Double),
    Column("has_problem", Boolean, nullable=False),
    # Its open windows, as `stages.extract.sources` writes them.
    Column("state", LargeBinary, nullable=False),
)

# The first id of each topic that the job had met with none, by the name of its first partition.
topic_ids = Table(
    "topic_ids",
    metadata,
    Column("name", Text, primary_key=True),
    Column("id", Text, nullable=False),
)

requests = Table(
    "requests",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("key", BigInteger, nullable=False),
    Column("sample_id", Text, nullable=False),
    Column("task", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("requested_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("votes_wanted", Integer, nullable=False),
    Column("predicted", Text),
    Column("status", Text, nullable=False),
    Column("label", Text),
    Column("batch", Text, nullable=False, server_default=""),
    Column("confidence", Double),
    Column("model_version", Integer, nullable=False, server_default="0"),
    Column("content", BigInteger),
    Column("price", Double),
    Column("tie_break", Integer, nullable=False, server_default="0"),
    Column("edition", Integer, nullable=False, server_default="0"),
    # The bits of class ids, in hexadecimal. `predicted` and `label` are encoded targets.
    Column("offered", Text, nullable=False, server_default="0"),
    Column("tied", Boolean, nullable=False, server_default=false()),
    Column("cancelled", Boolean, nullable=False, server_default=false()),
    Column("shown_from", Double),
    Column("shown_to", Double),
    Index("requests_by_content", "stream", "content"),
    Index("requests_tied", "stream", "number", sqlite_where=_TIED, postgresql_where=_TIED),
    Index("requests_by_key", "stream", "key", unique=True),
    Index("requests_pending", "stream", "due_at", sqlite_where=_PENDING, postgresql_where=_PENDING),
)

# A row for each sample that has had a request or a label, and for each imported period.
labels = Table(
    "labels",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("key", BigInteger, primary_key=True),
    Column("sample_id", Text, nullable=False),
    Column("task", Text, nullable=False),
    Column("seen_at", BigInteger, nullable=False),
    Column("source", Text),
    Column("time", Double),
    Column("uri", Text),
    Column("text", Text),
    Column("label", Text),
    Column("origin", Text),
    Column("annotator", Text),
    Column("votes", Integer, nullable=False),
    Column("price", Double),
    Column("labelled_at", Double),
    Column("revision", BigInteger, nullable=False),
    # JSON: its entries. `label`, `origin`, `annotator`, `votes` and `labelled_at` are copies of what they give.
    Column("history", Text, nullable=False, server_default="[]"),
    Column("end_time", Double),
    Column("covers_from", Double),
    Column("covers_to", Double),
    Column("periods", Integer, nullable=False, server_default="0"),
    Index("labels_by_place", "stream", "source", "time", sqlite_where=_HAS_PLACE, postgresql_where=_HAS_PLACE),
    Index("labels_covering", "stream", "source", "covers_to", sqlite_where=_COVERS, postgresql_where=_COVERS),
    Index("labels_by_revision", "stream", "revision"),
    Index("labels_held_out", "stream", sqlite_where=IS_HELD_OUT, postgresql_where=IS_HELD_OUT),
)

# Those samples' feature blocks, as `layout` lists them. The unnamed extractor is ''.
features = Table(
    "features",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("key", BigInteger, primary_key=True),
    Column("extractor", Text, primary_key=True),
    Column("width", Integer, nullable=False),
    Column("layout", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# Readings and samples, kept by time. A recent chunk has no `source`, and holds those of all sources in its `bucket`.
# Any other is of time that was asked about or labelled, and its bucket is the key of its source.
chunks = Table(
    "chunks",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("is_recent", Boolean, nullable=False),
    Column("bucket", BigInteger, nullable=False),
    Column("source", Text),
    Column("first_time", Double, nullable=False),
    Column("last_time", Double, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("chunks_by_time", "stream", "kind", "bucket", "last_time", "first_time"),
    Index("chunks_by_age", "stream", "is_recent", "number", "bytes"),
)

# Where times are no dates: the recording that the `tag` in a window's id stands for, whatever the recipe.
recordings = Table(
    "recordings",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("tag", Text, primary_key=True),
    Column("recording", Text, nullable=False),
)

edits = Table(
    "edits",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    # JSON: the Edit. Once it is `sent`, its labels are left to the samples' histories.
    Column("edit", Text, nullable=False),
    Column("sent", Boolean, nullable=False),
    # False while the local topics or a SQLite file's free pages may still hold what it erased.
    Column("finished", Boolean, nullable=False),
    Index("edits_by_id", "id"),
)

versions = Table(
    "versions",
    metadata,
    Column("stream", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    # A VersionNote.
    Column("note", Text, nullable=False),
    Column("weights", LargeBinary),
)

outbox = Table(
    "outbox",
    metadata,
    Column("name", Text, primary_key=True),
    Column("created_at", Double, nullable=False),
    Column("messages", LargeBinary, nullable=False),
)

# The newest dead letters; their topic has them all.
dead_letters = Table(
    "dead_letters",
    metadata,
    Column("number", _Serial, primary_key=True),
    Column("stream", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("resent_at", Double),
    Column("letter", Text, nullable=False),
)

# The labels that the job has bought each day, and their cost: the sums of `spending` over the streams.
days = Table(
    "days",
    metadata,
    Column("day", Text, primary_key=True),
    Column("spent", BigInteger, nullable=False),
    Column("money", Double, nullable=False, server_default="0"),
)

spending = Table(
    "spending",
    metadata,
    Column("day", Text, primary_key=True),
    Column("stream", Text, primary_key=True),
    Column("labels", BigInteger, nullable=False),
    Column("money", Double, nullable=False),
    Index("spending_by_stream", "stream", "day"),
)

IS_PENDING = requests.c.status == literal_column("'pending'")
"""Spelt out, because a bound value would hide the partial index from the planner."""
SAME_SAMPLE = (requests.c.stream == labels.c.stream) & (requests.c.key == labels.c.key)
SAME_KEY = (features.c.stream == labels.c.stream) & (features.c.key == labels.c.key)
