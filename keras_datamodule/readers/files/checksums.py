"""Verifies the checksums of TFRecord framing. TensorFlow's reader can't go on past a broken one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from google_crc32c import value as crc32c

HEADER = 12  # The payload's length, and that length's checksum.
FOOTER = 4  # The payload's checksum.


def is_tfrecord(head: bytes) -> bool:
    """Whether `head` starts with a record's length and that length's checksum."""
    if len(head) < HEADER or any(head[5:8]):
        return False
    return _masked(crc32c(head[:8])) == int.from_bytes(head[8:HEADER], "little")


def find_corrupt(payloads: Sequence[bytes], block: bytes, ends: Sequence[int]) -> list[int]:
    """Which payloads don't match the checksums before their records' `ends` in `block`."""
    word_at = np.ndarray(len(block) - 3, "<u4", block, strides=(1,))  # A uint32 at each offset.
    found = np.fromiter(map(crc32c, payloads), np.uint32, len(payloads))
    return np.flatnonzero(_masked(found) != word_at[np.array(ends) - FOOTER]).tolist()


def _masked(crc: Any) -> Any:
    """A CRC-32C, or an array of them, as the format stores it."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
