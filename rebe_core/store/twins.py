"""Reading the twins that a run folder keeps. This needs no lock, since a job plans with them before it takes one."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from rebe_core.errors import UserError
from rebe_core.store.folder import RUN_ID, TWINS, RunFolder
from rebe_core.store.migrate import has_unstored_twins


def stored_twins(folder: RunFolder, key: str) -> pa.Table | None:
    name = f"{TWINS}/{key}.parquet"
    try:
        content = folder.peek(name)
        return None if content is None else pq.read_table(pa.BufferReader(content), page_checksum_verification=True)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {name} in {folder}. Copy it again, or delete it to make new twins.") from error


def has_earlier_twins(folder: RunFolder) -> bool:
    """Return whether the folder holds work on twins that an earlier release made, and did not store."""
    try:
        settings, record = folder.peek("config.yaml"), folder.peek("run.json")
        if not (settings and (record or folder.peek(RUN_ID))):
            return False
        return has_unstored_twins(yaml.safe_load(settings), json.loads(record or "null"), folder.has_twins())
    except (OSError, ValueError, KeyError, TypeError, RecursionError, yaml.YAMLError):
        return False  # `RunFolder.previous_record` explains a damaged folder.
