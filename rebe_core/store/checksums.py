"""Parquet files with a checksum of all their bytes. Parquet's own leave out the footer and each page's header."""

import hashlib
import io
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

KEY, BLANK = b"rebe_sha256", b"0" * 64
"""The footer holds the checksum under `KEY`. It is that of the file with `BLANK` in its place."""


def checksummed_parquet(table: pa.Table) -> bytes:
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, table.schema, write_page_checksum=True) as writer:
        writer.write_table(table)
        # Not in the schema's metadata, which a table would carry into a user's own copy of the file.
        writer.add_key_value_metadata({KEY: BLANK})
    before, _, after = (content := sink.getvalue()).rpartition(BLANK)
    return before + _checksum(content) + after


def read_verified(file: Path) -> pa.Table:
    """Return the file's table, or raise if it is damaged. A file with no checksum has only its pages verified."""
    content = file.read_bytes()
    with pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True) as reader:
        stored = (reader.metadata.metadata or {}).get(KEY)
        if stored is not None and stored != _checksum(content.replace(stored, BLANK)):
            raise ValueError(f"{file} does not match its checksum.")
        return reader.read().replace_schema_metadata()  # Else a copy of the table would be written with this checksum.


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
