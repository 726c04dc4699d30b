"""Puts one reader and one slot, which is one of the job's parallel workers, on each of Flink's subtasks.

Flink places a key by its hash. Left to chance, two slots would often share a subtask while another is idle.
"""

from itertools import count

import mmh3

KEY_GROUPS = 128
"""Flink's `max_parallelism`, unless the user sets it."""


def slot_names(parallelism: int, key_groups: int) -> tuple[str, ...]:
    """Return a name for each slot that hashes to the subtask of the same number."""

    def name_of(slot: int) -> str:
        names = (f"{slot}/{parallelism}/{salt}" for salt in count())
        return next(name for name in names if subtask_of(name, parallelism, key_groups) == slot)

    return tuple(map(name_of, range(parallelism)))


def subtask_of(key: str, parallelism: int, key_groups: int) -> int:
    """Return the subtask on which Flink puts a key of under 128 bytes.

    This is Beam's `FlinkKey.hashCode`, and then Flink's `KeyGroupRangeAssignment`.
    """
    encoded = key.encode()
    hash_code = mmh3.hash_bytes(bytes([len(encoded)]) + encoded)[:4]
    group: int = abs(mmh3.hash(hash_code)) % key_groups
    return group * parallelism // key_groups
