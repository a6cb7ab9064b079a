"""Damage to a stored Parquet file never changes what is read from it."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rebe_core.store.predictions import BLANK, checksummed_parquet, read_verified

TABLE = pa.table(
    {
        "text": ["the first", BLANK.decode(), "the last"],
        "scores": [{"anger": -0.5, "joy": -1.0 * row} for row in range(3)],
        "example_ids": [[1, 2], [], [3]],
    }
)


def test_no_flipped_bit_changes_a_value_or_a_name(tmp_path):
    sound, file = checksummed_parquet(TABLE), tmp_path / "shard.parquet"
    file.write_bytes(sound)
    assert read_verified(file) == pq.read_table(file) == TABLE
    for position, bit in enumerate(np.random.default_rng(0).integers(8, size=len(sound)).tolist()):
        damaged = bytearray(sound)
        damaged[position] ^= 1 << bit
        file.write_bytes(damaged)
        with suppress(OSError, ValueError, pa.ArrowException):
            assert read_verified(file) == TABLE, position


@pytest.mark.parametrize("read", [pq.read_table, read_verified])
def test_a_users_copy_has_no_stale_checksum_and_its_pages_are_still_verified(tmp_path, read):
    (file := tmp_path / "shard.parquet").write_bytes(checksummed_parquet(TABLE))
    pq.write_table(read(file), file, compression=None, write_statistics=False, write_page_checksum=True)
    assert read_verified(file) == TABLE
    file.write_bytes(file.read_bytes().replace(b"first", b"frist"))
    with pytest.raises(OSError, match="checksum"):
        read_verified(file)
