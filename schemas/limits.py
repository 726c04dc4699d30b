"""Sizes past which input is refused by name. Text limits count UTF-8 bytes."""

MESSAGE_BYTES = 64 * 2**20
"""One message, also once decompressed."""
BATCH_ROWS = 200_000
BATCH_LINKS = 2_000_000
FEATURE_WIDTH = 65_536
FEATURE_SIZE = 1e30
CLASSES = 1_000
TASKS = 32
ANNOTATORS = 10_000
HOLDOUT = 20_000
CHANNELS = 1_000
PICTURE_PIXELS = 50_000_000
BOXES = 1_000
JSON_VALUES = 10_000_000
"""A list or object counts as three. Parsed, a value takes up to 60 bytes, however few it was written in."""
JSON_DEPTH = 200
"""Fixed by the JSON parser."""

NAME_BYTES = 256
"""A stream, batch, task, class or annotator."""
SET_BYTES = 32 * 2**10
"""A set of classes, as a JSON list."""
FEATURE_NAMES_BYTES = 600_000
"""A sample's names for its numbers, as a JSON list."""
CATEGORY_COLUMNS = 1_000
ID_BYTES = 1_024
TEXT_BYTES = 32 * 2**10
URI_BYTES = 256 * 2**10

PART_BYTES = 900_000
"""What we put in one message: Kafka's default cap is 1 MiB."""
DEAD_PAYLOAD_BYTES = 16 * 2**10
"""A larger payload is left on its topic, where the dead letter points to it."""
ANSWER_PERIODS = 1_000
